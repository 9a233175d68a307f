//! How a queue's arguments and policy combine into its behaviour, and what becomes of its arguments.

use std::collections::BTreeSet;

use quorate_proto::v1::{Argument, Declaration, Queue, SettingChange, Value, value::Kind};

use super::keys::{Definition, is_behaviour};

pub const CLASSIC: &str = "classic";
pub const QUORUM: &str = "quorum";

/// Arguments that the broker refuses on a quorum queue.
const CLASSIC_ONLY_ARGUMENTS: [&str; 7] = [
    "x-max-priority",
    "x-queue-mode",
    "x-queue-version",
    "x-queue-master-locator",
    "x-max-age",
    "x-initial-cluster-size",
    "x-stream-max-segment-size-bytes",
];

/// Policy keys that an `x-` argument can set too.
const ARGUMENT_SETTINGS: [&str; 10] = [
    "consumer-timeout",
    "dead-letter-exchange",
    "dead-letter-routing-key",
    "dead-letter-strategy",
    "delivery-limit",
    "expires",
    "max-length",
    "max-length-bytes",
    "message-ttl",
    "overflow",
];

pub fn is_dropped(argument: &Argument) -> bool {
    CLASSIC_ONLY_ARGUMENTS.contains(&argument.name.as_str())
}

/// The queue as it is.
pub fn current(queue: &Queue, policy: Definition) -> Declaration {
    let declaration = Declaration {
        r#type: queue.r#type.clone(),
        durable: queue.durable,
        auto_delete: queue.auto_delete,
        arguments: queue.arguments.clone(),
        ..Declaration::default()
    };
    with_policy(declaration, policy)
}

/// The quorum queue that replaces it.
pub fn as_quorum(queue: &Queue, policy: Definition) -> Declaration {
    let kept = queue.arguments.iter().filter(|argument| argument.name != "x-queue-type" && !is_dropped(argument));
    let declaration =
        Declaration { r#type: QUORUM.into(), durable: true, arguments: kept.cloned().collect(), ..Default::default() };
    with_policy(declaration, policy)
}

/// Whether this is the type that a broker gives a classic queue while the host's default is the text "undefined".
pub fn is_undefined_type(argument: &Argument) -> bool {
    argument.name == "x-queue-type" && argument.value.as_ref().and_then(text) == Some("undefined")
}

pub fn with_policy(mut declaration: Declaration, effective_policy: Definition) -> Declaration {
    // A queue that got it back could not be redeclared under any other default.
    declaration.arguments.retain(|argument| !is_undefined_type(argument));
    let declaration = Declaration { effective_policy, ..declaration };
    Declaration {
        message_ttl: declaration.setting("message-ttl").is_some(),
        max_length: declaration.number("max-length"),
        ..declaration
    }
}

/// The settings that would act differently. Mirroring and storage keys are left out.
pub fn changes(before: &Declaration, after: &Declaration) -> Vec<SettingChange> {
    let from_policies = before.effective_policy.keys().chain(after.effective_policy.keys()).map(String::as_str);
    let keys: BTreeSet<_> = from_policies.filter(|key| is_behaviour(key)).chain(ARGUMENT_SETTINGS).collect();
    let change = |key: &str| {
        let [before, after] = [before, after].map(|side| side.setting(key).map(render).unwrap_or_default());
        let is_default = |value: &str| {
            matches!(
                (key, value),
                (_, "")
                    | ("overflow", "drop-head")
                    | ("dead-letter-strategy", "at-most-once")
                    | ("delivery-limit", "-1")
            )
        };
        let same = before == after || (is_default(&before) && is_default(&after));
        (!same).then(|| SettingChange { key: key.into(), before, after })
    };
    keys.into_iter().filter_map(change).collect()
}

/// A queue's effective settings, named by their policy keys.
pub trait Settings {
    /// The `x-` argument for a key, whether or not it wins.
    fn argument(&self, key: &str) -> Option<&Value>;

    fn setting(&self, key: &str) -> Option<&Value>;

    fn number(&self, key: &str) -> Option<u64> {
        integer(self.setting(key)?)?.try_into().ok()
    }

    fn text(&self, key: &str) -> Option<&str> {
        text(self.setting(key)?)
    }

    fn has_length_limit(&self) -> bool {
        self.setting("max-length").is_some() || self.setting("max-length-bytes").is_some()
    }

    fn has_single_active_consumer(&self) -> bool {
        self.argument("single-active-consumer").is_some_and(|value| value.kind == Some(Kind::Flag(true)))
    }
}

impl Settings for Declaration {
    fn argument(&self, key: &str) -> Option<&Value> {
        self.arguments.iter().find(|argument| argument.name.strip_prefix("x-") == Some(key))?.value.as_ref()
    }

    fn setting(&self, key: &str) -> Option<&Value> {
        let is_quorum = self.r#type == QUORUM;
        if !is_quorum && matches!(key, "delivery-limit" | "dead-letter-strategy") {
            return None;
        }
        let argument = self.argument(key).filter(|_| ARGUMENT_SETTINGS.contains(&key));
        match (argument, self.effective_policy.get(key)) {
            (Some(argument), Some(policy)) => Some(match key {
                "overflow" | "expires" if is_quorum => policy,
                _ if integer(policy) < integer(argument) => policy,
                _ => argument,
            }),
            (argument, policy) => argument.or(policy),
        }
    }
}

pub fn integer(value: &Value) -> Option<i64> {
    match value.kind {
        Some(Kind::Integer(number)) => Some(number),
        _ => None,
    }
}

pub fn text(value: &Value) -> Option<&str> {
    match &value.kind {
        Some(Kind::Text(text)) => Some(text),
        _ => None,
    }
}

/// Never empty for a value that is set: the default exchange's name reads `""`.
pub fn render(value: &Value) -> String {
    match &value.kind {
        Some(Kind::Integer(number)) => number.to_string(),
        Some(Kind::Flag(flag)) => flag.to_string(),
        Some(Kind::Text(text) | Kind::Other(text)) if !text.is_empty() => text.clone(),
        _ => "\"\"".into(),
    }
}
