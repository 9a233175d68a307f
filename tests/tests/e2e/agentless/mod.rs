//! `quorate --broker`: one command, with no agents.

mod backlogs;
mod commands;
mod contract;
mod crashes;
mod migration;
mod network;
mod no_probe;
mod scene;
mod survey;
