//! Feeds arbitrary bytes to our own parsers. None may panic, and what is written must read back.
//!
//! An input's first line names the parser. The unit tests replay the inputs in `fuzz/seeds`.

use std::ffi::OsStr;
use std::fmt::Debug;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cgwarden_common::model::{CgroupPath, Limits, Resource, Resources, Size};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::config::{self, Config, yarn};
use crate::control::ContainerRef;
use crate::identity;
use crate::kernel::cgroupfs::{Controller, Hierarchy, Meter, Version};
use crate::kernel::charges::Charges;
use crate::kernel::load;
use crate::policy::accounting::Budget;
use crate::policy::pod::{Annotations, Container, Pod, PodPolicy};
use crate::policy::relative::Given;
use crate::policy::workload::Workload;
use crate::policy::{Catalog, Pattern};
use crate::recording::{Block, demand};

/// Says whether the parser took the input.
pub fn run(input: &[u8]) -> bool {
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    let (Some(parser), Some(input)) = (parts.next(), parts.next()) else { return false };
    let text = &*String::from_utf8_lossy(input);
    match parser {
        b"quantities" => quantities(text),
        b"path" => path(input.trim_ascii_end()),
        b"kernel" => kernel_files(&unpack(text)),
        b"config" => Config::parse(text).is_ok(),
        b"annotations" => annotations(text),
        b"series" => series(input),
        b"block" => block(input),
        b"import" => import(&unpack(text)),
        _ => false,
    }
}

fn quantities(text: &str) -> bool {
    let _ = (config::parse_duration(text), text.parse::<Budget>(), text.parse::<ContainerRef>());
    let _ = text.parse::<Resources<Given<u64>>>();
    for resource in Resource::ENFORCED {
        config::slip(&resource, text);
        if let Ok(amount) = resource.parse_amount(text) {
            assert_eq!(resource.parse_amount(&resource.spell(amount)), Ok(amount));
        }
    }
    if let Ok(amounts) = text.parse::<Resources>() {
        assert_eq!(amounts.to_string().parse(), Ok(amounts));
    }
    let Ok(limits) = text.parse::<Limits>() else { return false };
    survives_json(&limits);
    assert_eq!(limits.to_string().parse(), Ok(limits));
    true
}

/// Any tenant can write these, as lines of `key: value`.
fn annotations(text: &str) -> bool {
    let pairs = text.lines().filter_map(|line| line.split_once(": "));
    let annotations = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    let limits = "cpu=1,memory=64Mi".parse().expect("they are valid");
    let size = Size { limits, ..Size::default() };
    let app = Container { name: "app".into(), size, ..Container::default() };
    let pod = Pod { annotations, containers: vec![app.clone()], ..Pod::default() };
    let ceiling: Resources = "cpu=2,memory=1Gi".parse().expect("it is valid");
    let policy = PodPolicy { control: true, ceiling: ceiling.clone(), ..PodPolicy::default() };

    let first = policy.first_size(&pod, &app).unwrap_or_else(|| app.size.clone());
    let opt_in = policy.opt_in((&pod, &Annotations::new()), &app, &Catalog::default(), &ceiling);
    let Ok(Some(opt_in)) = opt_in else { return false };
    let Ok(Some(scaling)) = opt_in.scaling(&app, &first) else { return false };
    for (of, most) in ceiling.iter() {
        assert!(scaling.max.get(&of).max(first.requests.get(&of)) <= Some(most));
    }
    true
}

fn series(bytes: &[u8]) -> bool {
    config::series::parse(bytes).is_ok_and(|it| it.advise(Workload::of_file("it")).is_some())
}

/// A disk can turn a block of the recording into anything.
fn block(bytes: &[u8]) -> bool {
    let Some(block) = Block::decode(bytes.to_vec().into()) else { return false };
    for entry in &block.entries {
        block.points(entry).iter().for_each(|point| _ = demand::of_point(point));
        block.turns(entry);
    }
    Block::join([block.rolled_up(), block], |_| true, |_| true).encode();
    true
}

fn path(bytes: &[u8]) -> bool {
    let pattern = String::from_utf8_lossy(bytes).parse::<Pattern>();
    let _ = serde_json::from_value::<CgroupPath>(String::from_utf8_lossy(bytes).into());
    let Ok(path) = CgroupPath::try_from(Path::new(OsStr::from_bytes(bytes))) else { return false };
    assert!(!path.to_string().contains(char::is_control));
    assert_eq!(path.ancestors().count(), path.depth() + 1);
    survives_json(&path);
    identity::of(&path).iter().for_each(survives_json);
    pattern.is_ok_and(|pattern| pattern.matches(&path))
}

fn kernel_files(folder: &TempDir) -> bool {
    let (root, mount) = (&CgroupPath::root(), folder.path());
    load::pressure(&mount.join("cpu.pressure"));
    let has_charges = [Version::V1, Version::V2].map(|version| {
        let controllers = vec![Controller::CpuAcct];
        let hierarchy = Hierarchy { version, id: 0, mount: mount.into(), controllers };
        let mut meter = Meter::new(&hierarchy, root);
        let mut readings = meter.details();
        (readings.memory, readings.bandwidth) = (meter.memory(), meter.bandwidth());
        survives_json(&(readings, meter.cpu_time()));
        meter.memory_state();
        Charges::read(&hierarchy, root).is_some()
    });
    has_charges.contains(&true)
}

fn import(folder: &TempDir) -> bool {
    let toml = yarn::import(&[folder.path().into()]).ok().and_then(|import| import.toml);
    toml.inspect(|toml| drop(Config::parse(toml).expect("an import is valid"))).is_some()
}

/// Makes a file of each part that starts with a line `@NAME`.
fn unpack(text: &str) -> TempDir {
    let folder = TempDir::new().expect("a temporary folder can be made");
    let files = text.trim_start_matches('@').split("\n@").filter_map(|it| it.split_once('\n'));
    for (name, contents) in files.filter(|(name, _)| !name.contains('/')) {
        // The fuzzer makes up names that no file can have.
        let _ = fs::write(folder.path().join(name), contents);
    }
    folder
}

fn survives_json<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) {
    let json = serde_json::to_string(value).expect("it can be written");
    assert_eq!(&serde_json::from_str::<T>(&json).expect("it can be read back"), value);
}

#[test]
fn the_valid_seeds_are_taken_and_the_others_refused() {
    let seeds = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../fuzz/seeds")).unwrap();
    for seed in seeds.map(|entry| entry.unwrap().path()) {
        let is_valid = seed.extension().is_none_or(|it| it != "refused");
        assert_eq!(run(&fs::read(&seed).unwrap()), is_valid, "{}", seed.display());
    }
}
