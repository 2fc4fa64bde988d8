//! The `[access]` table.

use std::collections::BTreeMap;

use super::entry::Entry;
use crate::policy::Suggestion;
use crate::policy::queue::{QueueName, Queues};

/// Who other than root may use the daemon.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub group: Option<String>,
    /// Users, `@group`s, or `*`.
    queues: BTreeMap<QueueName, Vec<String>>,
}

impl Access {
    /// Whoever may use a queue may use those in it.
    pub fn allows(&self, user: &str, groups: &[String], queue: &QueueName) -> bool {
        let is_meant = |entry: &String| match entry.strip_prefix('@') {
            Some(group) => groups.iter().any(|it| it == group),
            None => entry == user || entry == "*",
        };
        queue.ancestors().filter_map(|it| self.queues.get(&it)).flatten().any(is_meant)
    }
}

pub fn read(table: Entry, known: &Queues) -> Access {
    let [group, queues] = table.fields(["group", "queues"]);
    let word = |text: &str| match text.is_empty() || text.contains(char::is_control) {
        true => Err("give the name of a user or a group"),
        false => Ok(text.to_owned()),
    };
    if queues.is_present() && !group.is_present() {
        queues.report("only members of `group` may use a queue, so name that too");
    }
    let each = |entry: Entry| {
        let name: QueueName = entry.accept(entry.key.parse())?;
        if !known.iter().any(|(it, _)| *it == name) {
            let others = known.iter().map(|(it, _)| it.to_string());
            entry.report(format!(
                "there is no queue `{name}`. {}",
                Suggestion::new(entry.key, others)
            ));
        }
        Some((
            name,
            entry.items("['alice', '@data']").into_iter().filter_map(|it| it.read(word)).collect(),
        ))
    };
    Access {
        group: group.read(word),
        queues: queues.entries().into_iter().filter_map(each).collect(),
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    #[test]
    fn a_queue_is_open_to_those_who_are_named_for_it_or_above_it() {
        let text = "queue.etl.night = {}\nqueue.web = {}\n[access]\ngroup = 'g'\n\
                    queues = { etl = ['@data'], web = ['bob'], default = ['*'] }";
        let access = Config::parse(text).unwrap().access;
        let allows = |user, group: &str| {
            ["etl.night", "web", "default"]
                .map(|it| access.allows(user, &[group.into()], &it.parse().unwrap()))
        };
        assert_eq!(
            [allows("alice", "data"), allows("bob", "g"), allows("data", "bob")],
            [[true, false, true], [false, true, true], [false, false, true]]
        );
    }
}
