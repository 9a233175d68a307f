//! A task as it travels to an agent.

use std::time::Duration;

use quorate_proto::v1;

use super::{Aim, Clients, Confirmed, Contents, Handling, Landed, Removal, Task, Trial};
use crate::fault::Fault;

fn incomplete(part: &str) -> Fault {
    Fault::Refused(format!("the task lacks its {part}: run a coordinator and agents of one release"))
}

/// Converts between an enum and the schema's of the same name, which also has a variant for "unspecified".
macro_rules! mirror {
    ($($name:ident { $($variant:ident),+ })+) => {$(
        impl From<$name> for i32 {
            fn from(choice: $name) -> Self {
                match choice { $($name::$variant => v1::$name::$variant.into()),+ }
            }
        }

        impl TryFrom<i32> for $name {
            type Error = Fault;

            fn try_from(number: i32) -> Result<Self, Fault> {
                match v1::$name::try_from(number) {
                    $(Ok(v1::$name::$variant) => Ok(Self::$variant),)+
                    _ => Err(incomplete(stringify!($name))),
                }
            }
        }
    )+};
}

mirror! {
    Aim { Target, Source }
    Trial { First, Again }
    Clients { KeptOut, WereLetIn, In }
    Handling { Replace, InPlace }
    Contents { Sound, Spoilt }
}

impl From<Task> for v1::Task {
    fn from(task: Task) -> Self {
        let landed = |Landed { label, age, released }| v1::Landed { label, age_ms: age.as_millis() as u64, released };
        Self {
            key: task.key,
            vhost: task.vhost,
            step: task.step.into(),
            plan: Some(task.plan),
            aim: task.aim.into(),
            trial: task.trial.into(),
            clients: task.clients.into(),
            handling: task.handling.into(),
            contents: task.contents.into(),
            landed: task.landed.map(landed),
            confirmed: Some(match task.confirmed {
                Confirmed::Exactly(count) => v1::task::Confirmed::Exactly(count),
                Confirmed::AtLeast(count) => v1::task::Confirmed::AtLeast(count),
            }),
            removal: match task.removal {
                Removal::WithProof => None,
                Removal::Barred(missing) => Some(v1::task::Removal::Barred(missing)),
                Removal::WithoutProof => Some(v1::task::Removal::WithoutProof(true)),
            },
            staging: task.staging.into(),
            temporary_queue: task.temporary_queue,
            nodes: task.nodes,
            manifest: Some(task.manifest),
            expected: task.expected,
            expired_messages: task.expired_messages,
            tolerance: task.tolerance,
            memory_budget: task.memory_budget,
            later_bindings: task.later_bindings,
            possibly_repeated: task.possibly_repeated,
        }
    }
}

impl TryFrom<v1::Task> for Task {
    type Error = Fault;

    fn try_from(task: v1::Task) -> Result<Self, Fault> {
        let (step, staging, aim) = (task.step(), task.staging(), Aim::try_from(task.aim)?);
        let plan = task.plan.ok_or_else(|| incomplete("plan"))?;
        let (source, target) = aim.declarations(&plan).ok_or_else(|| incomplete("declarations"))?;
        let landed =
            |v1::Landed { label, age_ms, released }| Landed { label, age: Duration::from_millis(age_ms), released };
        Ok(Self {
            key: task.key,
            vhost: task.vhost,
            step,
            plan,
            source,
            target,
            aim,
            trial: task.trial.try_into()?,
            clients: task.clients.try_into()?,
            handling: task.handling.try_into()?,
            contents: task.contents.try_into()?,
            landed: task.landed.map(landed),
            confirmed: match task.confirmed.ok_or_else(|| incomplete("count of confirms"))? {
                v1::task::Confirmed::Exactly(count) => Confirmed::Exactly(count),
                v1::task::Confirmed::AtLeast(count) => Confirmed::AtLeast(count),
            },
            removal: match task.removal {
                None | Some(v1::task::Removal::WithoutProof(false)) => Removal::WithProof,
                Some(v1::task::Removal::Barred(missing)) => Removal::Barred(missing),
                Some(v1::task::Removal::WithoutProof(true)) => Removal::WithoutProof,
            },
            staging,
            temporary_queue: task.temporary_queue,
            nodes: task.nodes,
            manifest: task.manifest.ok_or_else(|| incomplete("manifest"))?,
            expected: task.expected,
            expired_messages: task.expired_messages,
            tolerance: task.tolerance,
            memory_budget: task.memory_budget,
            later_bindings: task.later_bindings,
            possibly_repeated: task.possibly_repeated,
        })
    }
}
