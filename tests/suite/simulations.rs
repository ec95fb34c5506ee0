//! The simulations by themselves, so that `tests/mutations/run` need not optimise the other tests.

mod simulation;
#[allow(dead_code)]
mod source_rig;
