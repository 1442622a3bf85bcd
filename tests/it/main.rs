//! The integration tests. They are one binary, so that a change to the library is linked only once.
//!
//! `cargo test --test it resume::` runs one module. An ignored test needs another program, and names
//! the script that installs it.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a helper that fails should fail its test"
)]

mod common;

mod agents {
    mod app;
    pub mod openai;
    mod providers;
    mod real_model;
}
mod apps {
    mod frameworks;
    mod judging;
    mod running;
}
mod audit {
    mod bundles;
    mod deployed;
    mod register;
}
mod deciders {
    mod datasets;
    mod detectors;
    mod engines;
    mod hooks;
    mod served;
}
mod generated {
    mod domains;
    mod draws;
    mod mistakes;
    mod mutants;
    mod runs;
    mod targets;
}
mod policies {
    mod guard;
    mod labels;
    mod map;
    mod proxy;
    mod proxy_wire;
    mod replay;
    mod suggest;
}
mod proofs {
    mod able;
    mod aimed;
    mod answers;
    mod deciders;
    mod leaks;
    mod pages;
    mod preparation;
    mod programs;
    mod consistent;
    mod gate;
    mod matrix;
    mod unsent;
    mod visible;
}
mod records {
    mod evidence;
    mod format_1;
    mod import;
    mod record;
    mod reports;
    mod tickets;
}
mod runs {
    mod bundled;
    mod hints;
    mod holdout;
    mod no_false_pass;
    mod resume;
    mod retry;
    mod search;
    mod shards;
    mod strength;
}
mod targets {
    mod framing;
    mod bodies;
    mod http;
    mod logins;
    mod mcp;
    mod mcp_identity;
    mod network;
    mod openapi;
    mod pooler;
    mod postgres;
    mod real_services;
}

mod files;
mod input;
mod large;
mod layers;
mod manual;
mod outputs;
mod properties;
mod schemas;
mod terminal;
mod walkthrough;
