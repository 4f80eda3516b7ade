//! The start of every list and object in a JSON text of any size.

use serde::{
    Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use toolsift_util::limits;

/// Each level reads its text again, so what lies deeper is left whole.
const DEPTH: usize = 12;
const FIELDS: usize = 256;

/// `length` is how many items or fields there are in all.
pub enum Sample<'a> {
    List { items: Vec<Self>, length: usize },
    Object { fields: Vec<(String, Self)>, length: usize },
    Whole(&'a str),
}

impl<'a> Sample<'a> {
    /// Takes `items` of the outermost lists, and fewer of those inside them. None if `text` is not JSON.
    pub fn of(text: &'a str, items: usize) -> Option<Self> {
        let raw: &RawValue = serde_json::from_str(text).ok()?;
        Some(Self::within(raw.get(), items, DEPTH, &mut { limits::TREE_VALUES }))
    }

    fn within(text: &'a str, items: usize, depth: usize, values_left: &mut usize) -> Self {
        let is_list = text.starts_with('[');
        if !(is_list || text.starts_with('{')) || depth == 0 || *values_left == 0 {
            return Self::Whole(text);
        }
        let first = First(if is_list { items } else { FIELDS });
        let Ok((members, length)) = serde_json::Deserializer::from_str(text).deserialize_any(first) else {
            return Self::Whole(text);
        };
        *values_left = values_left.saturating_sub(members.len());
        let items = if is_list { (items / 4).max(4) } else { items };
        let members = members
            .into_iter()
            .map(|(key, raw)| (key, Self::within(raw.get(), items, depth - 1, values_left)));
        match is_list {
            true => Self::List { items: members.map(|(_, item)| item).collect(), length },
            false => Self::Object { fields: members.collect(), length },
        }
    }
}

/// Keeps so many members as text, and counts them all. An item's key is empty.
struct First(usize);

impl First {
    fn take<T, E>(self, mut next: impl FnMut() -> Result<Option<T>, E>) -> Result<(Vec<T>, usize), E> {
        let (mut members, mut length) = (Vec::new(), 0);
        while let Some(member) = next()? {
            length += 1;
            members.extend((length <= self.0).then_some(member));
        }
        Ok((members, length))
    }
}

impl<'a> Visitor<'a> for First {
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
