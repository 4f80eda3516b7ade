//! Samples a JSON text of any size in bounded memory, by keeping the first members of each array and
//! object.

use serde::{
    Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use toolsift_util::limits;

/// The deepest level of nesting that is sampled. Each level scans its text again, so deeper values stay as
/// text.
const MAX_DEPTH: usize = 12;
/// The most fields of one object that a sample keeps.
const MAX_FIELDS: usize = 256;

/// A JSON value with only the first members of each array and object. `length` is the number of members in
/// the original array or object.
pub enum JsonSample<'a> {
    List {
        items: Vec<Self>,
        length: usize,
    },
    Object {
        fields: Vec<(String, Self)>,
        length: usize,
    },
    /// The JSON text of a scalar, or of a value that was too deep or too costly to sample.
    Whole(&'a str),
}

impl<'a> JsonSample<'a> {
    /// Samples `text`, keeping up to `items` items of each outermost array and fewer items of nested
    /// arrays. Returns `None` if `text` is not JSON.
    pub fn parse(text: &'a str, items: usize) -> Option<Self> {
        let raw: &RawValue = serde_json::from_str(text).ok()?;
        Some(Self::within(raw.get(), items, MAX_DEPTH, &mut { limits::JSON_VALUES }))
    }

    fn within(text: &'a str, items: usize, depth: usize, values_left: &mut usize) -> Self {
        let is_list = text.starts_with('[');
        if !(is_list || text.starts_with('{')) || depth == 0 || *values_left == 0 {
            return Self::Whole(text);
        }
        let visitor = FirstMembers(if is_list { items } else { MAX_FIELDS });
        let Ok((members, length)) = serde_json::Deserializer::from_str(text).deserialize_any(visitor) else {
            return Self::Whole(text);
        };
        *values_left = values_left.saturating_sub(members.len());
        let items = if is_list { (items / 4).max(4) } else { items };
        let mut sample = |raw: &'a RawValue| Self::within(raw.get(), items, depth - 1, values_left);
        if is_list {
            return Self::List { items: members.into_iter().map(|(_, raw)| sample(raw)).collect(), length };
        }
        Self::Object { fields: members.into_iter().map(|(key, raw)| (key, sample(raw))).collect(), length }
    }
}

/// A serde visitor that keeps the given number of an array's or object's members as text, and counts all
/// the members. An array's items get empty keys.
struct FirstMembers(usize);

impl FirstMembers {
    fn take<T, E>(self, mut next: impl FnMut() -> Result<Option<T>, E>) -> Result<(Vec<T>, usize), E> {
        let mut members = std::iter::from_fn(|| next().transpose()).fuse();
        let first: Vec<_> = members.by_ref().take(self.0).collect::<Result<_, _>>()?;
        let length = members.try_fold(first.len(), |length, member| member.map(|_| length + 1))?;
        Ok((first, length))
    }
}

impl<'a> Visitor<'a> for FirstMembers {
    type Value = (Vec<(String, &'a RawValue)>, usize);

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a list or an object")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        self.take(|| Ok(list.next_element()?.map(|item| (String::new(), item))))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        self.take(|| object.next_entry())
    }
}
