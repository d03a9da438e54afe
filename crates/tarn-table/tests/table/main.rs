//! The table engine from outside, as one test program so that it links once.

mod altered;
mod concurrency;
mod crashes;
mod damage;
mod golden;
mod history;
mod java;
mod maintenance;
mod model;
mod ordering;
mod scans;
mod support;
