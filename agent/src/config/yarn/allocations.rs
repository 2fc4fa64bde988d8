//! The fair scheduler's allocation file.

use cgwarden_common::model::Resources;

use super::queues::{self, Queues};
use super::report::Place;
use super::shares;
use super::source::Element;
use super::types::Types;
use crate::policy::queue::{Policy, Queue, QueueName, Weight};

const POLICY_PACKAGE: &str =
    "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.policies.";

pub fn read(files: &[Element], types: &Types) -> Queues {
    let usual = Queue { policy: Policy::Fair, ..Queue::default() };
    let mut tree = Tree { types, usual, queues: Queues::new() };
    let (queues, settings): (Vec<_>, _) =
        files.iter().flat_map(|file| file.children()).partition(|element| is_queue(*element));
    for element in settings {
        match element.tag() {
            "defaultQueueSchedulingPolicy" => {
                tree.usual.policy = policy(element).unwrap_or(tree.usual.policy);
            }
            "queueMaxResourcesDefault" => tree.usual.max = maximum(element, types),
            tag => element.place().leave_out(format_args!("<{tag}>")),
        }
    }
    if !files.is_empty() {
        tree.queues.insert(QueueName::root(), tree.usual.clone());
        tree.queues.insert(QueueName::default(), tree.usual.clone());
    }
    queues.into_iter().for_each(|element| tree.add(element, None));
    tree.queues
}

struct Tree<'a> {
    types: &'a Types,
    /// A queue that states nothing.
    usual: Queue,
    queues: Queues,
}

impl Tree<'_> {
    fn add(&mut self, element: Element, parent: Option<&QueueName>) {
        let Some(name) = name(element, parent) else { return };
        let mut queue = self.queues.get(&name).unwrap_or(&self.usual).clone();
        let (children, settings): (Vec<_>, _) = element.children().partition(|it| is_queue(*it));
        for setting in settings {
            match (setting.tag(), name.is_root()) {
                ("schedulingPolicy" | "schedulingMode", _) => {
                    queue.policy = policy(setting).unwrap_or(queue.policy);
                }
                ("weight", false) => queue.weight = weight(setting).unwrap_or_default(),
                ("minResources", false) => {
                    let amounts = shares::read(setting, self.types);
                    queue.min = amounts.iter().filter(|(_, amount)| *amount > 0).collect();
                }
                ("maxResources", false) => queue.max = maximum(setting, self.types),
                (tag, _) => setting.place().leave_out(format_args!("<{tag}> of `{name}`")),
            }
        }
        let place = element.place();
        raise_max_to_min(&mut queue, &name, place);
        if children.is_empty() && element.attribute("type") == Some("parent") {
            place.note(format_args!("`{name}` has no queues in it, so it takes containers itself"));
        }
        self.queues.insert(name.clone(), queue);
        children.into_iter().for_each(|child| self.add(child, Some(&name)));
    }
}

fn is_queue(element: Element) -> bool {
    matches!(element.tag(), "queue" | "pool")
}

fn name(element: Element, parent: Option<&QueueName>) -> Option<QueueName> {
    let place = element.place();
    let own = element.attribute("name").filter(|own| !own.is_empty() && !own.contains('.'));
    let own = place.accept(own.ok_or("a queue needs a name without dots. Nest the elements"))?;
    if parent.is_none() && own.eq_ignore_ascii_case("root") {
        return Some(QueueName::root());
    }
    queues::name(parent, own, place)
}

fn maximum(element: Element, types: &Types) -> Resources {
    let amounts = shares::read(element, types);
    for (resource, _) in amounts.iter().filter(|(_, amount)| *amount == 0) {
        element.place().note(format_args!(
            "a max of {resource}=0 admits nothing that requests {resource}. Remove it for no bound"
        ));
    }
    amounts
}

fn policy(element: Element) -> Option<Policy> {
    let (text, place) = (element.text(), element.place());
    match text.trim_start_matches(POLICY_PACKAGE).to_lowercase().as_str() {
        "drf" | "dominantresourcefairnesspolicy" => return Some(Policy::Drf),
        "fair" | "fairsharepolicy" => return Some(Policy::Fair),
        "fifo" | "fifopolicy" => return Some(Policy::Fifo),
        _ if text.contains('.') => place.leave_out(format_args!("the policy class {text}")),
        _ => place.refuse(format_args!("there is no policy `{text}`. Use drf, fair or fifo")),
    }
    None
}

fn weight(element: Element) -> Option<Weight> {
    let (text, place) = (element.text(), element.place());
    let number = text.parse().ok().filter(|number: &f64| *number >= 0.0);
    let number =
        place.accept(number.ok_or(format!("`{text}` is not a weight. Write it like 2.5")))?;
    Some(queues::weight(number, place))
}

fn raise_max_to_min(queue: &mut Queue, name: &QueueName, place: Place) {
    let at_least_min = |(resource, most): (_, u64)| {
        let least = queue.min.get(&resource).filter(|least| *least > most);
        if least.is_some() {
            place.note(format_args!("the max {resource} of `{name}` is raised to its min"));
        }
        (resource, least.unwrap_or(most))
    };
    queue.max = queue.max.iter().map(at_least_min).collect();
}
