//! Names from paths. It does no I/O, and a shape that it does not know stays unknown.
//!
//! Only the end of a path is read, so where one system runs inside another, as with kind, the
//! innermost has the say.

mod container;
mod pod;
#[cfg(test)]
mod tests;
mod unit;

use cgwarden_common::model::{CgroupPath, Identity, Role};

pub fn of(cgroup: &CgroupPath) -> Option<Identity> {
    let segments: Vec<_> = cgroup.as_path().to_str()?.split('/').skip(1).collect();
    [launched, container::identify, pod::identify, yarn, unit::identify]
        .iter()
        .find_map(|shape| shape(&segments))
}

fn launched(segments: &[&str]) -> Option<Identity> {
    let ["cgwarden", name] = segments else { return None };
    Some(Identity::new(Role::Run, *name))
}

/// `container_[eEPOCH_]CLUSTER_APPLICATION_ATTEMPT_NUMBER`, under a prefix that each site chooses.
fn yarn(segments: &[&str]) -> Option<Identity> {
    let name = *segments.last()?;
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    let mut fields = name.strip_prefix("container_")?.split('_').peekable();
    fields.next_if(|epoch| epoch.strip_prefix('e').is_some_and(is_number));
    let numbers: [&str; 4] = fields.collect::<Vec<_>>().try_into().ok()?;
    let [cluster, application, ..] = numbers;
    numbers.into_iter().all(is_number).then(|| {
        let mut identity = Identity::new(Role::Yarn, name);
        identity.yarn_application = Some(format!("application_{cluster}_{application}"));
        identity
    })
}

/// Whether `text` is exactly so many lower-case hexadecimal digits.
fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}
