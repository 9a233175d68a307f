//! `quorate --broker`: one command, with no agents.

mod commands;
mod crashes;
mod migration;
mod network;
mod scene;
mod survey;
