//! Ostler's shared pools and bill, on PostgreSQL.
