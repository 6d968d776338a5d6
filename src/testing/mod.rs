//! The simulators and the fuzz targets share these modules, which are compiled only for tests.

pub mod fuzz;
pub mod seeds;
pub mod site;
pub mod trace;
