//! The ways of reading the kernel's memory.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;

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
        Self(self.read_typed(offset))
    }

    /// The same for a number.
    #[inline(always)]
    pub fn read_typed<T>(self, offset: u32) -> T {
        // SAFETY: the verifier checks the load against BTF, and makes a fault read as zero.
        unsafe { core::ptr::read_volatile(self.at(offset).0 as *const T) }
    }

    #[inline(always)]
    pub fn excerpt(self, start: u32) -> Excerpt {
        Excerpt { of: self, start, words: self.read(start) }
    }

    #[inline(always)]
    pub fn non_null(self) -> Option<Self> {
        (self.0 != 0).then_some(self)
    }
}

/// Neighbouring members of a struct, copied at once: a call of the helper costs more than the bytes.
pub struct Excerpt {
    pub of: Address,
    start: u32,
    words: [u64; 8],
}

impl Excerpt {
    /// Like [`Address::read`], which it calls on a kernel that keeps the member further away.
    #[inline(always)]
    pub fn read<T>(&self, offset: u32) -> T {
        let within = offset.wrapping_sub(self.start) as usize;
        if within > size_of_val(&self.words) - size_of::<T>() {
            return self.of.read(offset);
        }
        // SAFETY: it lies within `words`, and the verifier refuses a misaligned load from the stack.
        unsafe { self.words.as_ptr().byte_add(within).cast::<T>().read() }
    }
}
