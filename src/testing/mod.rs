//! What the simulators and the fuzz targets share. It is compiled only for tests.

pub mod fuzz;
pub mod seeds;
pub mod trace;
