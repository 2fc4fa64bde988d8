//! Questions about the running kernel's types. rustc emits no CO-RE relocations, so the agent asks
//! them itself and hands the answers to the programs.
//!
//! aya keeps the members of types private, and the parsers that do not would build all 150,000
//! types, in 70 MB, to answer forty questions. This reads the raw bytes in place.

use super::BpfError;

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

const MAGIC: u16 = 0xEB9F;

/// Bounds the walks through typedefs and anonymous members, which damaged data could make endless.
const MAX_NESTING: usize = 16;

mod kind {
    pub const INT: u32 = 1;
    pub const PTR: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const FWD: u32 = 7;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const FUNC: u32 = 12;
    pub const FUNC_PROTO: u32 = 13;
    pub const VAR: u32 = 14;
    pub const DATASEC: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

type Word = [u8; 4];

/// A `struct btf_type`, and the words that follow it.
#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    /// Its size, or the type that it refers to.
    size_or_type: u32,
    rest: &'a [Word],
}

impl<'a> Type<'a> {
    fn split_off(words: &mut &'a [Word]) -> Option<Self> {
        let [name, info, size_or_type] = words.split_off(..3)?.as_array()?.map(u32::from_ne_bytes);
        let (kind, count) = ((info >> 24) & 0x1F, (info & 0xFFFF) as usize);
        let length = match kind {
            kind::PTR | kind::FWD | kind::TYPEDEF | kind::VOLATILE | kind::CONST => 0,
            kind::RESTRICT | kind::FUNC | kind::FLOAT | kind::TYPE_TAG => 0,
            kind::INT | kind::VAR | kind::DECL_TAG => 1,
            kind::ARRAY => 3,
            kind::ENUM | kind::FUNC_PROTO => 2 * count,
            kind::STRUCT | kind::UNION | kind::DATASEC | kind::ENUM64 => 3 * count,
            _ => return None,
        };
        Some(Self { name, kind, size_or_type, rest: words.split_off(..length)? })
    }

    /// Its members, enumerators or parameters, which take `N` words each.
    fn entries<const N: usize>(self) -> impl Iterator<Item = [u32; N]> + use<'a, N> {
        self.rest.as_chunks::<N>().0.iter().map(|entry| entry.map(u32::from_ne_bytes))
    }
}

/// The kernel's types.
pub struct Types<'a> {
    /// Type ids start at 1.
    all: Vec<Type<'a>>,
    structs: Vec<Type<'a>>,
    strings: &'a [u8],
}

impl<'a> Types<'a> {
    pub fn parse(btf: &'a [u8]) -> Result<Self, BpfError> {
        let sections = || {
            let header: &[Word; 6] = btf.as_chunks().0.first_chunk()?;
            let [_, start, types_at, types_length, strings_at, strings_length] =
                header.map(|word| u32::from_ne_bytes(word) as usize);
            let section = |at: usize, length: usize| btf.get(start + at..)?.get(..length);
            if !btf.starts_with(&MAGIC.to_ne_bytes()) {
                return None;
            }
            Some((section(types_at, types_length)?, section(strings_at, strings_length)?))
        };
        let (types, strings) =
            sections().ok_or_else(|| BpfError::BadBtf("its header is damaged".into()))?;
        let mut words = types.as_chunks().0;
        // A kind from the future ends the list, which matters only if what we need comes after it.
        let all: Vec<_> = std::iter::from_fn(|| Type::split_off(&mut words)).collect();
        let structs = all.iter().copied().filter(|found| found.kind == kind::STRUCT).collect();
        Ok(Self { all, structs, strings })
    }

    /// The offset of a member, given as in `mem_cgroup.memory.usage`.
    pub fn offset(&self, path: &str) -> Result<u32, BpfError> {
        self.member(path).map(|(offset, _)| offset).ok_or_else(|| missing("member", path))
    }

    /// The offset of the element of `array` that the enumerator `index` names.
    pub fn element(&self, array: &str, index: &str) -> Result<u32, BpfError> {
        let index = self.constant(index)?;
        let offset = || {
            let (start, found) =
                self.member(array).filter(|(_, found)| found.kind == kind::ARRAY)?;
            let [element, _, _] =
                found.entries().next().filter(|&[_, _, length]| index < length)?;
            let element = self.unqualified(element)?;
            let size = if element.kind == kind::PTR { 8 } else { element.size_or_type };
            start.checked_add(index.checked_mul(size)?)
        };
        offset().ok_or_else(|| missing("array", array))
    }

    pub fn is_pointer(&self, path: &str) -> bool {
        self.member(path).is_some_and(|(_, found)| found.kind == kind::PTR)
    }

    /// The value of an enumerator of any enum.
    pub fn constant(&self, name: &str) -> Result<u32, BpfError> {
        let mut enumerators = self
            .all
            .iter()
            .filter(|found| found.kind == kind::ENUM)
            .flat_map(|found| found.entries());
        let found = enumerators.find(|&[enumerator, _]| self.is_named(enumerator, name));
        found.map(|[_, value]| value).ok_or_else(|| missing("constant", name))
    }

    pub fn has_tracepoint(&self, tracepoint: &str) -> bool {
        self.callback(tracepoint).is_some()
    }

    /// Which of a tracepoint's arguments, if any, points to the struct called `name`.
    pub fn argument_pointing_to(&self, tracepoint: &str, name: &str) -> Option<u32> {
        // The first parameter is the callback's private data.
        let arguments = self.callback(tracepoint)?.entries().skip(1);
        let is_wanted = |id| self.pointee(id).is_some_and(|found| self.is_named(found.name, name));
        (0..).zip(arguments).find(|&(_, [_, id])| is_wanted(id)).map(|(index, _)| index)
    }

    fn callback(&self, tracepoint: &str) -> Option<Type<'a>> {
        let name = format!("btf_trace_{tracepoint}");
        let typedef = self
            .all
            .iter()
            .find(|found| found.kind == kind::TYPEDEF && self.is_named(found.name, &name))?;
        self.pointee(typedef.size_or_type).filter(|found| found.kind == kind::FUNC_PROTO)
    }

    fn member(&self, path: &str) -> Option<(u32, Type<'a>)> {
        let mut names = path.split('.');
        let outermost = names.next()?;
        let outermost = *self.structs.iter().find(|found| self.is_named(found.name, outermost))?;
        names.try_fold((0_u32, outermost), |(start, outer), name| {
            let (offset, inner) = self.member_of(outer, name, MAX_NESTING)?;
            Some((start.checked_add(offset)?, inner))
        })
    }

    /// Looks into anonymous structs and unions too, as C does.
    fn member_of(&self, outer: Type<'a>, name: &str, depth: usize) -> Option<(u32, Type<'a>)> {
        if !matches!(outer.kind, kind::STRUCT | kind::UNION) {
            return None;
        }
        // A bitfield has its width in the top byte, and no offset in bytes.
        let mut whole = outer.entries().filter(|&[_, _, bits]| bits >> 24 == 0 && bits % 8 == 0);
        whole.find_map(|[member, id, bits]| {
            let (offset, found) = match member {
                0 => self.member_of(self.unqualified(id)?, name, depth.checked_sub(1)?)?,
                _ if self.is_named(member, name) => (0, self.unqualified(id)?),
                _ => return None,
            };
            Some((bits / 8 + offset, found))
        })
    }

    fn pointee(&self, id: u32) -> Option<Type<'a>> {
        self.unqualified(self.unqualified(id).filter(|found| found.kind == kind::PTR)?.size_or_type)
    }

    fn unqualified(&self, id: u32) -> Option<Type<'a>> {
        let get = |id: u32| self.all.get(id.checked_sub(1)? as usize).copied();
        let wrappers = [kind::TYPEDEF, kind::VOLATILE, kind::CONST, kind::RESTRICT, kind::TYPE_TAG];
        let chain = std::iter::successors(get(id), |found| get(found.size_or_type));
        chain.take(MAX_NESTING).find(|found| !wrappers.contains(&found.kind))
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let after =
            self.strings.get(offset as usize..).and_then(|text| text.strip_prefix(name.as_bytes()));
        after.is_some_and(|after| after.first() == Some(&0))
    }
}

fn missing(what: &str, name: &str) -> BpfError {
    BpfError::Unsupported(format!("the {what} `{name}`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `enum { one = 1 }; struct s { long bits: 3; union { const long a[2]; }; };`
    fn sample() -> Vec<u8> {
        let strings = b"\0s\0a\0one\0bits\0";
        let info = |kind: u32, count: u32| kind << 24 | count;
        let types = [
            &[0, info(kind::INT, 0), 8, 64][..],
            &[0, info(kind::CONST, 0), 1],
            &[0, info(kind::ARRAY, 0), 0, 2, 1, 2],
            &[0, info(kind::UNION, 1), 16, 3, 3, 0],
            &[1, 1 << 31 | info(kind::STRUCT, 2), 24, 9, 1, 3 << 24, 0, 4, 64],
            &[0, info(kind::ENUM, 1), 4, 5, 1],
        ]
        .concat();
        let length = 4 * types.len() as u32;
        let header = [MAGIC.into(), 24, 0, length, length, strings.len() as u32];
        header.iter().chain(&types).flat_map(|word| word.to_ne_bytes()).chain(*strings).collect()
    }

    #[test]
    fn members_are_found_through_anonymous_unions_and_qualifiers() {
        let btf = sample();
        let types = Types::parse(&btf).unwrap();
        assert_eq!(types.offset("s.a").unwrap(), 8);
        assert_eq!(types.element("s.a", "one").unwrap(), 16);
        assert!(
            types.offset("s.bits").is_err()
                && types.offset("s.b").is_err()
                && types.constant("on").is_err()
        );
    }

    #[test]
    fn damage_is_an_error_and_never_a_panic() {
        let btf = sample();
        assert!((0..btf.len()).all(|length| Types::parse(&btf[..length]).is_err()));
        for (index, byte) in
            (0..btf.len()).flat_map(|index| [0, 2, 4, 0xFF].map(|byte| (index, byte)))
        {
            let mut damaged = btf.clone();
            damaged[index] = byte;
            let _ = Types::parse(&damaged).map(|types| types.element("s.a", "one"));
        }
    }
}
