//! Prometheus gauges. They are read from the process's state at each scrape, so they cannot drift from it.

use std::{collections::HashMap, sync::atomic::AtomicU64};

use axum::{
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use prometheus_client::{
    encoding::text,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

type Series = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;

#[derive(Default)]
pub struct Gauges {
    registry: Registry,
    families: HashMap<&'static str, Series>,
}

impl Gauges {
    /// The metric's full name is `quorate_<name>`.
    pub fn set(&mut self, name: &'static str, help: &str, labels: &[(&'static str, &str)], value: impl Into<f64>) {
        let family = self.families.entry(name).or_insert_with(|| {
            let family = Series::default();
            self.registry.register(format!("quorate_{name}"), help, family.clone());
            family
        });
        let labels = labels.iter().map(|&(label, text)| (label, text.to_owned())).collect();
        family.get_or_create(&labels).set(value.into());
    }

    fn encode(&self) -> Result<String, std::fmt::Error> {
        let mut page = String::new();
        text::encode(&mut page, &self.registry).map(|()| page)
    }
}

impl IntoResponse for Gauges {
    fn into_response(self) -> Response {
        let kind = [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
        self.encode().map(|page| (kind, page)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_stays_inside_its_label() {
        let mut gauges = super::Gauges::default();
        gauges.set("run_fenced", "Help", &[("vhost", "a\"} 0\n\\")], true);
        assert!(gauges.encode().unwrap().contains(r#"quorate_run_fenced{vhost="a\"} 0\n\\"} 1"#));
    }
}
