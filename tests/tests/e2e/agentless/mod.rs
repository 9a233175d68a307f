//! `quorate --broker`: one command, with no agents.

mod backlogs;
mod commands;
mod crashes;
mod migration;
mod network;
mod scene;
mod survey;
