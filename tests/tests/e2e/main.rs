//! Quorate against real RabbitMQ nodes. One module a topic; `runner` gives each test its cluster.

mod applications;
mod brokers;
mod check;
mod clients;
mod crashes;
mod durability;
mod early;
mod errors;
mod fence;
mod http_api;
mod lost_machines;
mod messages;
mod migration;
mod pressure;
mod runner;
mod snapshots;
mod storage;
mod support;
mod topology;
mod traffic;
mod undoing;
mod web_page;
