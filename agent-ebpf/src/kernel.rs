//! The kernel's own structs, read at the offsets in the layout.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::{
    bpf_get_current_task, bpf_probe_read_kernel, bpf_probe_read_kernel_str,
};
use cgwarden_common::maps::{ABSENT, Key, MAX_HIERARCHIES, NAME_BYTES};

use crate::settings::{layout, setting};

/// An address in the kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(pub u64);

impl Address {
    #[inline(always)]
    pub fn at(self, offset: u32) -> Self {
        Self(self.0.wrapping_add(offset.into()))
    }

    /// Reads through a helper, which accepts any address and gives zero for a bad one.
    #[inline(always)]
    pub fn read<T>(self, offset: u32) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper always fills `value`, and `T` is only ever made of integers. Not
        // branching on its result spares old verifiers a doubling of paths at every read.
        unsafe {
            bpf_probe_read_kernel(
                value.as_mut_ptr().cast(),
                size_of::<T>() as u32,
                self.at(offset).0 as _,
            );
            value.assume_init()
        }
    }

    #[inline(always)]
    pub fn follow(self, offset: u32) -> Self {
        Self(self.read(offset))
    }

    /// Like [`Self::follow`] at a tenth of the cost, but only for pointers whose type the verifier
    /// knows: those that come from the arguments of a BTF tracepoint.
    #[inline(always)]
    pub fn follow_typed(self, offset: u32) -> Self {
        // SAFETY: the verifier checks the load against BTF, and makes a fault read as zero.
        Self(unsafe { core::ptr::read_volatile(self.at(offset).0 as *const u64) })
    }

    /// The id of the `struct cgroup` at a typed address.
    #[inline(always)]
    pub fn typed_cgroup_id(self) -> u64 {
        self.follow_typed(layout!(cgroup_kn)).follow_typed(layout!(kernfs_id)).0
    }

    #[inline(always)]
    pub fn non_null(self) -> Option<Self> {
        (self.0 != 0).then_some(self)
    }
}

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
    fn memberships(self) -> Address {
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
    pub fn first_child(self) -> Option<Self> {
        self.child_after(self.0.at(layout!(css_children)))
    }

    #[inline(always)]
    pub fn child_following(self, child: Self) -> Option<Self> {
        self.child_after(child.0.at(layout!(css_sibling)))
    }

    /// Steps along the circular list of children.
    #[inline(always)]
    fn child_after(self, link: Address) -> Option<Self> {
        let next = link.follow(0).non_null()?;
        let is_head = next == self.0.at(layout!(css_children));
        (!is_head).then(|| Self(Address(next.0.wrapping_sub(layout!(css_sibling).into()))))
    }

    /// A removed cgroup stays in the tree, offline, for as long as pages are charged to it.
    #[inline(always)]
    pub fn is_online(self) -> bool {
        self.0.read::<u32>(layout!(css_flags)) & layout!(css_online) != 0
    }

    /// Whether it has been unlinked from the tree.
    #[inline(always)]
    pub fn is_released(self) -> bool {
        self.0.read::<u32>(layout!(css_flags)) & layout!(css_released) != 0
    }

    #[inline(always)]
    pub fn memcg(self) -> Option<Memcg> {
        self.controller(layout!(cgroup_memory)).map(Memcg)
    }

    /// Its `struct task_group`.
    #[inline(always)]
    pub fn task_group(self) -> Option<Address> {
        self.controller(layout!(cgroup_cpu))
    }

    #[inline(always)]
    fn controller(self, offset: u32) -> Option<Address> {
        if offset == ABSENT { None } else { self.0.follow(offset).non_null() }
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

/// A `struct mem_cgroup`, which starts with its `struct cgroup_subsys_state`.
#[derive(Clone, Copy)]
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

    #[inline(always)]
    pub fn inactive_file_pages(self) -> i64 {
        let pointer = layout!(memcg_vmstats);
        let statistics = if pointer == ABSENT { self.0 } else { self.0.follow(pointer) };
        statistics.read(layout!(vmstats_inactive_file))
    }
}
