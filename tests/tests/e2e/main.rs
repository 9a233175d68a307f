//! Quorate against real RabbitMQ nodes. One module a topic; `runner` gives each test its cluster.

mod migration;
mod runner;
