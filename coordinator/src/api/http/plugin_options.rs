//! The optional JSON body of the plugin's `check` and `start`.

use quorate_proto::v1::{BatchOrder, DefaultQueueType, Options};
use serde_json::{Map, Value};
use tonic::Status;

/// An option that is misspelt or empty is refused: ignoring it would migrate more than was meant.
pub fn parse(body: &[u8], vhost: &str) -> Result<Options, Status> {
    let mut options = Options::default();
    if body.trim_ascii().is_empty() {
        return Ok(options);
    }
    let given: Map<String, Value> = serde_json::from_slice(body)
        .map_err(|error| Status::invalid_argument(format!("the body is not a JSON object: {error}")))?;
    for (name, value) in given.iter().filter(|(_, value)| !value.is_null()) {
        apply(&mut options, name, value, vhost)
            .map_err(|problem| Status::invalid_argument(format!("option {name:?} {problem}")))?;
    }
    // As in the plugin, names win over a batch size.
    if !options.queues.is_empty() {
        options.batch_size = 0;
    }
    Ok(options)
}

fn apply(options: &mut Options, name: &str, value: &Value, vhost: &str) -> Result<(), &'static str> {
    let flag = || value.as_bool().ok_or("must be true or false");
    match (name, value.as_str()) {
        ("skip_unsuitable_queues", _) => options.skip_unsuitable = flag()?,
        ("allow_message_ttl", _) => options.accept.extend(flag()?.then(|| "message-ttl".to_owned())),
        ("accept", _) => {
            let codes = serde_json::from_value::<Vec<String>>(value.clone());
            options.accept.extend(codes.map_err(|_| "must list finding codes")?);
        }
        ("tolerance", _) => options.tolerance = Some(value.as_f64().ok_or("must be a number from 0 to 100")?),
        ("batch_size", Some("all")) => {}
        ("batch_size", _) => {
            let size = value.as_u64().and_then(|size| size.try_into().ok());
            options.batch_size = size.ok_or("must be a whole number or \"all\"")?;
        }
        ("batch_order", Some("smallest_first")) => options.set_batch_order(BatchOrder::SmallestFirst),
        ("batch_order", Some("largest_first")) => options.set_batch_order(BatchOrder::LargestFirst),
        ("batch_order", _) => return Err("must be \"smallest_first\" or \"largest_first\""),
        ("queue_names", _) => {
            let names = serde_json::from_value::<Vec<String>>(value.clone()).ok().filter(|names| !names.is_empty());
            options.queues = names.ok_or("must list at least one name")?;
        }
        ("set_default_queue_type", Some("classic")) => options.set_default_queue_type(DefaultQueueType::Classic),
        ("set_default_queue_type", Some("quorum")) => options.set_default_queue_type(DefaultQueueType::Quorum),
        ("set_default_queue_type", Some("keep")) => options.set_default_queue_type(DefaultQueueType::Keep),
        ("set_default_queue_type", _) => return Err("must be \"classic\", \"quorum\" or \"keep\""),
        ("vhost", Some(named)) if named == vhost => {}
        ("vhost", _) => return Err("belongs in the path"),
        _ => return Err("is unknown"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_option_is_read() {
        let body =
            br#"{"skip_unsuitable_queues": true, "tolerance": 5, "batch_size": 2, "batch_order": "largest_first",
                        "allow_message_ttl": true, "set_default_queue_type": "quorum", "queue_names": null,
                        "accept": ["priority-dropped"]}"#;
        let expected = Options {
            skip_unsuitable: true,
            tolerance: Some(5.0),
            batch_size: 2,
            batch_order: BatchOrder::LargestFirst.into(),
            accept: vec!["priority-dropped".into(), "message-ttl".into()],
            default_queue_type: DefaultQueueType::Quorum.into(),
            ..Default::default()
        };
        let mut parsed = parse(body, "/").unwrap();
        parsed.accept.sort_by(|one, other| other.cmp(one));
        assert_eq!(parsed, expected);
        let named = parse(br#"{"queue_names": ["a", "b"], "batch_size": 1}"#, "/").unwrap();
        assert_eq!((named.queues.len(), named.batch_size), (2, 0));
        for body in ["", "\n", r#"{"batch_size": "all", "vhost": "/"}"#] {
            assert_eq!(parse(body.as_bytes(), "/").unwrap(), Options::default());
        }
    }

    #[test]
    fn a_doubtful_option_is_named() {
        for (name, value) in
            [("queue_name", r#"["a"]"#), ("queue_names", "[]"), ("batch_size", "-1"), ("vhost", r#""other""#)]
        {
            let status = parse(format!(r#"{{"{name}": {value}}}"#).as_bytes(), "/").unwrap_err();
            assert!(status.message().contains(name), "{status}");
        }
    }
}
