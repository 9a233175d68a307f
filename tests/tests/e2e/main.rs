//! Quorate against real RabbitMQ nodes. One module a topic; `runner` gives each test its cluster.

mod crashes;
mod errors;
mod fence;
mod lost_machines;
mod messages;
mod migration;
mod pressure;
mod runner;
mod storage;
mod support;
mod topology;
mod traffic;
mod undoing;
