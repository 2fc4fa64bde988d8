//! Questions about the running kernel's types. rustc emits no CO-RE relocations, so the agent asks
//! them itself and hands the answers to the programs.

use btfparse::{Integer32Value, Offset, Readable, TypeInformation, TypeVariant};
use rustc_hash::FxHashMap;

use super::BpfError;

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

/// The bytes of the kernel's BTF.
pub struct RawBtf(pub Vec<u8>);

impl RawBtf {
    pub fn read() -> Result<Self, BpfError> {
        std::fs::read(BTF_PATH).map(Self).map_err(BpfError::NoBtf)
    }
}

impl Readable for RawBtf {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
        let bytes = self.0.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
        let cut_short = || btfparse::Error::new(btfparse::ErrorKind::EOF, "it is cut short");
        buffer.copy_from_slice(bytes.ok_or_else(cut_short)?);
        Ok(())
    }
}

/// The kernel's types. They take tens of megabytes, so this is dropped once the layout is known.
pub struct Types {
    all: TypeInformation,
    /// Kept apart because a struct may share its name with a function or a variable.
    structs: FxHashMap<String, u32>,
}

impl Types {
    pub fn parse(raw: &RawBtf) -> Result<Self, BpfError> {
        let all = TypeInformation::new(raw)
            .map_err(|error| BpfError::BadBtf(error.message().to_owned()))?;
        let structs = all.get().iter().rev().filter_map(|(&id, found)| match found {
            TypeVariant::Struct(found) => Some((found.name().clone()?, id)),
            _ => None,
        });
        let structs = structs.collect();
        Ok(Self { all, structs })
    }

    /// The offset of a member, given as in `mem_cgroup.memory.usage` or `css_set.subsys[4]`.
    pub fn offset(&self, path: &str) -> Result<u32, BpfError> {
        match self.member(path) {
            Some((_, Offset::ByteOffset(offset))) => Ok(offset),
            _ => Err(BpfError::Unsupported(format!("the member `{path}`"))),
        }
    }

    pub fn is_pointer(&self, path: &str) -> bool {
        self.member(path).is_some_and(|(id, _)| self.pointee(id).is_some())
    }

    /// The value of an enumerator of any enum.
    pub fn constant(&self, name: &str) -> Result<u32, BpfError> {
        let mut enumerators = self.all.get().values().flat_map(|found| match found {
            TypeVariant::Enum(found) => found.named_value_list().as_slice(),
            _ => &[],
        });
        match enumerators.find(|enumerator| enumerator.name == name).map(|found| found.value) {
            Some(Integer32Value::Signed(value)) => Ok(value.cast_unsigned()),
            Some(Integer32Value::Unsigned(value)) => Ok(value),
            None => Err(BpfError::Unsupported(format!("the constant `{name}`"))),
        }
    }

    pub fn has_tracepoint(&self, tracepoint: &str) -> bool {
        self.arguments(tracepoint).is_some()
    }

    /// Which of a tracepoint's arguments, if any, points to the struct called `name`.
    pub fn argument_pointing_to(&self, tracepoint: &str, name: &str) -> Option<u32> {
        let wanted = *self.structs.get(name)?;
        let index =
            self.arguments(tracepoint)?.iter().position(|&id| self.pointee(id) == Some(wanted))?;
        index.try_into().ok()
    }

    fn member(&self, path: &str) -> Option<(u32, Offset)> {
        let (name, member) = path.split_once('.')?;
        self.all.offset_of(*self.structs.get(name)?, member).ok()
    }

    fn arguments(&self, tracepoint: &str) -> Option<Vec<u32>> {
        let callback = self.pointee(self.all.id_of(&format!("btf_trace_{tracepoint}"))?)?;
        let TypeVariant::FuncProto(prototype) = self.all.get().get(&callback)? else { return None };
        // The first parameter is the callback's private data.
        Some(prototype.parameter_list().iter().skip(1).map(|parameter| parameter.tid()).collect())
    }

    fn pointee(&self, id: u32) -> Option<u32> {
        match self.all.get().get(&self.unqualified(id))? {
            TypeVariant::Ptr(pointer) => Some(self.unqualified(*pointer.tid())),
            _ => None,
        }
    }

    fn unqualified(&self, id: u32) -> u32 {
        match self.all.get().get(&id) {
            Some(TypeVariant::Typedef(inner)) => self.unqualified(*inner.tid()),
            Some(TypeVariant::Const(inner)) => self.unqualified(*inner.tid()),
            Some(TypeVariant::Volatile(inner)) => self.unqualified(*inner.tid()),
            Some(TypeVariant::TypeTag(inner)) => self.unqualified(*inner.tid()),
            _ => id,
        }
    }
}
