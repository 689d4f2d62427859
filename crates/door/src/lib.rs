//! Ostler's identities, and A2A over mutual TLS.
