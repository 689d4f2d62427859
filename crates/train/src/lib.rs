//! Ostler's trainer: rollouts, judges, learners and their history.

pub mod starter;
