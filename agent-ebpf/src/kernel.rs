//! The kernel's own structs, read at the offsets in the layout.

use aya_ebpf::helpers::generated::{bpf_get_current_task, bpf_probe_read_kernel_str};
use cgwarden_common::maps::{ABSENT, Key, MAX_HIERARCHIES, NAME_BYTES};

use crate::address::{Address, Excerpt};
use crate::settings::{layout, setting};

/// A `struct task_struct`.
#[derive(Clone, Copy)]
pub struct Task(pub Address);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(Address(unsafe { bpf_get_current_task() }))
    }

    /// Its `struct css_set`.
    #[inline(always)]
    pub fn memberships(self) -> Address {
        self.0.follow(layout!(task_cgroups))
    }

    /// Its cgroup in the hierarchy of this slot.
    #[inline(always)]
    pub fn cgroup(self, slot: u32) -> Cgroup {
        let memberships = self.memberships();
        if slot == setting!(unified_slot) {
            return Cgroup(memberships.follow(layout!(css_set_dfl_cgrp)));
        }
        let controller = match slot {
            _ if slot == setting!(cpuacct_slot) => layout!(css_set_cpuacct),
            _ if slot == setting!(memory_slot) => layout!(css_set_memory),
            _ => layout!(css_set_cpu),
        };
        Cgroup::owning(memberships.follow(controller))
    }

    /// The memcg that it is charged to, which may belong to an ancestor of its cgroup.
    #[inline(always)]
    pub fn memcg(self) -> Memcg {
        Memcg(self.memberships().follow(layout!(css_set_memory)))
    }
}

/// A `struct cgroup`, which starts with a `struct cgroup_subsys_state` that links it into the tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cgroup(pub Address);

impl Cgroup {
    /// The cgroup that a controller's state belongs to.
    #[inline(always)]
    pub fn owning(css: Address) -> Self {
        Self(css.follow(layout!(css_cgroup)))
    }

    #[inline(always)]
    pub fn key(self, slot: u32) -> Key {
        Key::new(slot, self.0.follow(layout!(cgroup_kn)).read(layout!(kernfs_id)))
    }

    /// Like [`Self::key`], but only at an address [whose type is known](Address::follow_typed).
    #[inline(always)]
    pub fn typed_key(self, slot: u32) -> Key {
        Key::new(slot, self.0.follow_typed(layout!(cgroup_kn)).follow_typed(layout!(kernfs_id)).0)
    }

    /// The slot of its hierarchy, if that is accounted.
    #[inline(always)]
    pub fn slot(self) -> Option<u32> {
        let id: u32 = self.0.follow(layout!(cgroup_root)).read(layout!(root_hierarchy_id));
        (0..MAX_HIERARCHIES)
            .find(|&slot| setting!(hierarchy_ids[slot]) == id)
            .map(|slot| slot as u32)
    }

    #[inline(always)]
    pub fn root(self) -> Self {
        Self(self.0.follow(layout!(cgroup_root)).at(layout!(root_cgrp)))
    }

    #[inline(always)]
    pub fn parent(self) -> Option<Self> {
        self.0.follow(layout!(css_parent)).non_null().map(Self)
    }

    #[inline(always)]
    pub fn links(self) -> Links {
        Links(self.0.excerpt(layout!(css_sibling)))
    }

    /// Its memcg and its `struct task_group`.
    #[inline(always)]
    pub fn controllers(self) -> (Option<Memcg>, Option<Address>) {
        let (memory, cpu) = (layout!(cgroup_memory), layout!(cgroup_cpu));
        let states = self.0.excerpt(memory.min(cpu));
        let memcg = Address(states.read(memory)).non_null().map(Memcg);
        (memcg, if cpu == ABSENT { None } else { Address(states.read(cpu)).non_null() })
    }

    /// The child whose place in the circular list of children is `link`, unless that is the head.
    #[inline(always)]
    fn child_at(self, link: u64) -> Option<Self> {
        let is_child = link != 0 && link != self.0.at(layout!(css_children)).0;
        is_child.then(|| Self(Address(link.wrapping_sub(layout!(css_sibling).into()))))
    }

    /// Copies its name, or an empty one if that fails.
    #[inline(always)]
    pub fn copy_name(self, into: &mut [u8; NAME_BYTES]) {
        let name = self.0.follow(layout!(cgroup_kn)).follow(layout!(kernfs_name));
        // SAFETY: the helper checks the source, and writes at most the size that it is given.
        unsafe {
            bpf_probe_read_kernel_str(into.as_mut_ptr().cast(), NAME_BYTES as u32, name.0 as _)
        };
    }
}

/// A cgroup's place in the tree.
pub struct Links(Excerpt);

impl Links {
    #[inline(always)]
    pub fn first_child(&self) -> Option<Cgroup> {
        Cgroup(self.0.of).child_at(self.0.read(layout!(css_children)))
    }

    #[inline(always)]
    pub fn next_child_of(&self, parent: Cgroup) -> Option<Cgroup> {
        parent.child_at(self.0.read(layout!(css_sibling)))
    }

    /// A removed cgroup stays in the tree, offline, for as long as pages are charged to it.
    #[inline(always)]
    pub fn is_online(&self) -> bool {
        self.0.read::<u32>(layout!(css_flags)) & layout!(css_online) != 0
    }

    /// Whether it has been unlinked from the tree.
    #[inline(always)]
    pub fn is_released(&self) -> bool {
        self.0.read::<u32>(layout!(css_flags)) & layout!(css_released) != 0
    }
}

/// A `struct mem_cgroup`, which starts with its `struct cgroup_subsys_state`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Memcg(pub Address);

impl Memcg {
    #[inline(always)]
    pub fn key(self) -> Key {
        Cgroup::owning(self.0).key(setting!(memory_slot))
    }

    /// `None` at the root, which is never charged.
    #[inline(always)]
    pub fn parent(self) -> Option<Self> {
        self.0.follow(layout!(css_parent)).non_null().map(Self)
    }

    #[inline(always)]
    pub fn usage_pages(self) -> u64 {
        self.0.read(layout!(memcg_usage))
    }

    #[inline(always)]
    pub fn max_pages(self) -> u64 {
        self.0.read(layout!(memcg_max))
    }

    /// Kills of its own members, not those of its descendants.
    #[inline(always)]
    pub fn local_oom_kills(self) -> u64 {
        self.0.read(layout!(memcg_local_oom_kills))
    }

    /// The pages on the lists of the LRU as of the last flush, descendants included.
    /// The inactive file pages are the third.
    #[inline(always)]
    pub fn lists(self) -> [i64; 5] {
        let pointer = layout!(memcg_vmstats);
        let vmstats = if pointer == ABSENT { self.0 } else { self.0.follow(pointer) };
        vmstats.read(layout!(vmstats_inactive_file).wrapping_sub(16))
    }

    /// Its OOM kills and its inactive file pages, descendants included.
    #[inline(always)]
    pub fn statistics(self) -> (u64, i64) {
        let (pointer, oom_kills) = (layout!(memcg_vmstats), layout!(memcg_oom_kills));
        let members = self.0.excerpt(pointer.min(oom_kills));
        let vmstats = if pointer == ABSENT { self.0 } else { Address(members.read(pointer)) };
        (members.read(oom_kills), vmstats.read(layout!(vmstats_inactive_file)))
    }
}
