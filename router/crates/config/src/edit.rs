//! Edits to a JSON file with comments. An edit changes one member, list item or string, and keeps every other
//! byte.
//!
//! Strings are changed through `jsonc_parser::cst`. Members and list items are added and removed by byte
//! ranges instead, because `cst` changes more than it is asked to. Its `remove` deletes the comments on the
//! same line, such as `// why` in `"a": 1, // why`. Its `append` spreads a one-line object over several
//! lines and drops blank lines, so switching a server off and on again would not restore the file.

use anyhow::{Context, Result};
use jsonc_parser::{
    CollectOptions, ast,
    common::{Range, Ranged},
    cst::{CstNode, CstRootNode},
    tokens::Token,
};
use serde_json::{Value, json};
use toolsift_secrets::Secrets;

use super::document::syntax;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// The text of a JSON file that may have comments. In each method, `path` is the keys that lead to an object.
#[derive(Clone, PartialEq)]
pub struct JsoncFile(pub String);

/// A key of a JSON object, with its value.
#[derive(Clone)]
pub struct Member {
    pub key: String,
    /// The value's source text with its comments, without the indentation of the key's line.
    pub text: String,
    pub value: Value,
}

impl Member {
    /// Creates a member whose text is the pretty-printed value.
    pub fn new(key: &str, value: Value) -> Self {
        Self { key: key.to_owned(), text: format!("{value:#}"), value }
    }
}

impl JsoncFile {
    /// Parses the file, and calls `read` with the object at `path` and the offsets of all the file's commas.
    /// Returns `None` if the object does not exist.
    fn inspect<T>(
        &self,
        path: &[&str],
        read: impl FnOnce(&ast::Object, Vec<usize>) -> T,
    ) -> Result<Option<T>> {
        // The parser refuses a byte order mark. Three spaces in place of its three bytes keep every offset.
        let text =
            self.0.strip_prefix(BYTE_ORDER_MARK).map_or_else(|| self.0.clone(), |rest| format!("   {rest}"));
        let with_tokens = CollectOptions { tokens: true, ..Default::default() };
        let parsed = jsonc_parser::parse_to_ast(&text, &with_tokens, &syntax())?;
        let top_level = parsed.value.as_ref().and_then(ast::Value::as_object);
        let mut object = top_level.context("it is not a JSON object")?;
        for key in path {
            let Some(member) = object.get(key) else { return Ok(None) };
            object = member.value.as_object().with_context(|| format!("\"{key}\" is not an object"))?;
        }
        let commas = parsed.tokens.iter().flatten().filter(|token| token.token == Token::Comma);
        Ok(Some(read(object, commas.map(|token| token.range.start).collect())))
    }

    /// Returns the indentation of the line that holds a byte offset.
    fn indent_at(&self, offset: usize) -> &str {
        let line = self.0[..offset].rsplit('\n').next().unwrap_or_default();
        &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
    }

    /// Returns the members of the object at `path`, in the file's order. A missing object has no members.
    pub fn members(&self, path: &[&str]) -> Result<Vec<Member>> {
        let member = |property: &ast::ObjectProp| Member {
            key: property.name.as_str().to_owned(),
            text: self.0[property.value.start()..property.value.end()]
                .replace("\r\n", "\n")
                .replace(&format!("\n{}", self.indent_at(property.start())), "\n"),
            value: property.value.clone().into(),
        };
        let members = self.inspect(path, |object, _| object.properties.iter().map(member).collect())?;
        Ok(members.unwrap_or_default())
    }

    /// Returns the value of `key` in the object at `path`.
    pub fn get(&self, path: &[&str], key: &str) -> Result<Option<Value>> {
        Ok(self.members(path)?.into_iter().find(|member| member.key == key).map(|member| member.value))
    }

    /// Applies `change` to the file's value, and rewrites the strings that changed. `change` may only give
    /// existing strings other values.
    pub fn change_strings(&mut self, change: impl FnOnce(&mut Value)) -> Result<()> {
        let old = self.to_value()?;
        let mut new = old.clone();
        change(&mut new);
        let json = self.0.trim_start_matches(BYTE_ORDER_MARK);
        let tree = CstRootNode::parse(json, &syntax())?;
        replace_strings(tree.value(), &old, &new);
        self.0.replace_range(self.0.len() - json.len().., &tree.to_string());
        Ok(())
    }

    /// Returns `text` with a mask over each value of the `servers` that looks like a secret.
    pub fn mask_secrets(text: &str, servers: &[Member]) -> String {
        let mut secrets = Secrets::default();
        for server in servers {
            collect_secrets("", &server.value, &mut secrets);
        }
        secrets.mask(text)
    }

    /// Locates the object at `path` and its members.
    fn find_object(&self, path: &[&str]) -> Result<Option<Container>> {
        let named = |member: &ast::ObjectProp| (member.name.as_str().to_owned(), member.range());
        self.inspect(path, |object, commas| {
            let items = object.properties.iter().map(named).collect();
            Container { range: object.range(), items, commas }
        })
    }

    /// Locates the list under `key` in the object at `path`, and the list's items.
    fn find_list(&self, path: &[&str], key: &str) -> Result<Option<Container>> {
        let text = |item: &ast::Value| item.as_string_lit().map(|text| text.value.to_string());
        let find = |object: &ast::Object, commas| {
            let Some(member) = object.get(key) else { return Ok(None) };
            let list = member.value.as_array().with_context(|| format!("\"{key}\" is not a list"))?;
            let items = list.elements.iter().map(|item| (text(item).unwrap_or_default(), item.range()));
            Ok(Some(Container { range: list.range(), items: items.collect(), commas }))
        };
        self.inspect(path, find)?.unwrap_or(Ok(None))
    }

    /// Removes a member from the object at `path`. Returns true if the member existed.
    pub fn remove(&mut self, path: &[&str], key: &str) -> Result<bool> {
        Ok(self.find_object(path)?.is_some_and(|object| self.remove_from(&object, key)))
    }

    /// Removes a string's first occurrence from the list under `key`. Returns true if the list had the
    /// string.
    pub(super) fn remove_item(&mut self, path: &[&str], key: &str, item: &str) -> Result<bool> {
        Ok(self.find_list(path, key)?.is_some_and(|list| self.remove_from(&list, item)))
    }

    /// Removes a member or list item with one comma, and its line if nothing else is left on the line.
    fn remove_from(&mut self, container: &Container, name: &str) -> bool {
        let Some(index) = container.items.iter().position(|(item, _)| item == name) else { return false };
        let comma = container.comma_after(index).or_else(|| container.comma_after(index.checked_sub(1)?));
        let Range { start, end } = container.items[index].1;
        let mut before = self.0[..start].to_owned();
        let mut after = self.0[end..].to_owned();
        match comma {
            Some(comma) if comma < start => _ = before.remove(comma),
            Some(comma) => _ = after.remove(comma - end),
            None => {}
        }
        let before_space = before.trim_end_matches([' ', '\t']);
        let after_space = after.trim_start_matches([' ', '\t']);
        let next_line = after_space.strip_prefix('\n').or(after_space.strip_prefix("\r\n"));
        self.0 = match next_line {
            Some(next_line) if before_space.ends_with('\n') => format!("{before_space}{next_line}"),
            // The last item of a line takes the space before it along, so the space before the bracket stays.
            _ if comma.is_some_and(|comma| comma < start) && after_space.starts_with([']', '}']) => {
                format!("{before_space}{after}")
            }
            _ => format!("{before}{after_space}"),
        };
        true
    }

    /// Appends a member to the object at `path`, indented like its neighbours. Missing objects are created.
    pub fn insert(&mut self, path: &[&str], member: &Member) -> Result<()> {
        self.insert_text(path, &member.key, &member.text)
    }

    /// Appends a member whose value is given as JSON text to the object at `path`.
    pub(super) fn insert_text(&mut self, path: &[&str], key: &str, value: &str) -> Result<()> {
        let Some(object) = self.find_object(path)? else {
            let (last_key, parent) = path.split_last().context("it is not a JSON object")?;
            self.insert_text(parent, last_key, "{}")?;
            return self.insert_text(path, key, value);
        };
        self.append(&object, &format!("{}: {value}", json!(key)));
        Ok(())
    }

    /// Sets a key of the object at `path`. An existing key keeps its position, and a new key is appended.
    pub fn set(&mut self, path: &[&str], key: &str, value: Value) -> Result<()> {
        match self.inspect(path, |object, _| object.get(key).map(|member| member.value.range()))?.flatten() {
            Some(range) => self.0.replace_range(range.start..range.end, &value.to_string()),
            None => self.insert_text(path, key, &value.to_string())?,
        }
        Ok(())
    }

    /// Appends a string to the list under `key`, and creates the list if it is missing.
    pub fn push_item(&mut self, path: &[&str], key: &str, item: &str) -> Result<()> {
        match self.find_list(path, key)? {
            Some(list) => self.append(&list, &json!(item).to_string()),
            None => self.set(path, key, json!([item]))?,
        }
        Ok(())
    }

    /// Writes `text` before a container's closing bracket. A one-line container stays on one line if it can.
    fn append(&mut self, container: &Container, text: &str) {
        let Range { start, end } = container.range;
        let last = container.items.last().map(|(_, range)| *range);
        let end_of_content = self.0[..end - 1].trim_end().len();
        let is_one_line = !self.0[start..end].contains('\n') && !text.contains('\n');
        if is_one_line && (last.is_some() || self.0[start..].starts_with('[')) {
            self.0.insert_str(end_of_content, &format!("{}{text}", if last.is_some() { " " } else { "" }));
        } else {
            let newline = if self.0.contains("\r\n") { "\r\n" } else { "\n" };
            let outer = self.indent_at(start);
            let indent = match last.map(|last| self.indent_at(last.start)) {
                Some(indent) if indent.len() > outer.len() => indent.to_owned(),
                _ => format!("{outer}{}", if outer.starts_with('\t') { "\t" } else { "  " }),
            };
            let lines = format!("\n{text}").replace('\n', &format!("{newline}{indent}"));
            self.0.replace_range(end_of_content..end - 1, &format!("{lines}{newline}{outer}"));
        }
        if let Some(last) = last.filter(|_| container.comma_after(container.items.len() - 1).is_none()) {
            self.0.insert(last.end, ',');
        }
    }
}

/// Rewrites each string literal under `node` whose value differs between `old` and `new`.
fn replace_strings(node: Option<CstNode>, old: &Value, new: &Value) {
    let Some(node) = node.filter(|_| old != new) else { return };
    if let Some(literal) = node.as_string_lit() {
        literal.set_raw_value(new.to_string());
    } else if let Some(object) = node.as_object() {
        for member in object.properties() {
            let key = member.decoded_name().unwrap_or_default();
            replace_strings(member.value(), &old[&key], &new[&key]);
        }
    } else if let Some(list) = node.as_array() {
        for (index, item) in list.elements().into_iter().enumerate() {
            replace_strings(Some(item), &old[index], &new[index]);
        }
    }
}

/// Adds the strings in `value` that look like secrets. A list is read as a command line.
fn collect_secrets(name: &str, value: &Value, secrets: &mut Secrets) {
    match value {
        Value::String(text) => secrets.add_named(name, text),
        Value::Object(fields) => {
            fields.iter().for_each(|(name, value)| collect_secrets(name, value, secrets))
        }
        Value::Array(items) => {
            let words: Vec<_> = items.iter().filter_map(Value::as_str).collect();
            secrets.add_named("", &words.join(" "));
        }
        _ => {}
    }
}

/// The position of an object or a list in the file's text.
struct Container {
    range: Range,
    /// The key and the byte range of each member, or the string value and the byte range of each list item.
    items: Vec<(String, Range)>,
    /// The byte offsets of all the file's commas, apart from commas in strings and comments.
    commas: Vec<usize>,
}

impl Container {
    /// Returns the byte offset of the comma that follows the item at `index`, if a comma follows.
    fn comma_after(&self, index: usize) -> Option<usize> {
        let next = self.items.get(index + 1).map_or(self.range.end, |(_, next)| next.start);
        self.commas.iter().copied().find(|comma| (self.items[index].1.end..next).contains(comma))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn edits_keep_comments_and_strict_json_strict(
            gaps in prop::collection::vec(prop::sample::select(vec!["", " ", "\n  ", "\r\n\t", " /* ,#} */ ", " // #,\n"]), 12),
            count in 0..4usize,
            removed in 0..4usize,
        ) {
            let members: Vec<_> = (0..count).map(|n| format!("{}\"k{n}\": {{\"a\": [1,\n2]}}{}", gaps[2 * n], gaps[2 * n + 1])).collect();
            let before = format!("\u{feff}{{{}\"s\": {{{}{}}}}}", gaps[10], members.join(","), gaps[11]);
            let mut file = JsoncFile(before.clone());
            prop_assert_eq!(file.remove(&["s"], &format!("k{removed}")).unwrap(), removed < count);
            file.insert(&["s"], &Member::new("new", json!({"b": 1}))).unwrap();
            prop_assert_eq!(file.0.matches('#').count(), before.matches('#').count());

            let bare = file.0[3..].replace("/* ,#} */", "").replace("// #,", "");
            let mut expected: Value = (0..count).filter(|n| *n != removed).map(|n| (format!("k{n}"), json!({"a": [1, 2]}))).collect();
            expected["new"] = json!({"b": 1});
            prop_assert_eq!(serde_json::from_str::<Value>(&bare).unwrap(), json!({"s": expected}));
        }

        #[test]
        fn a_list_keeps_its_comments_and_its_other_items(
            gaps in prop::collection::vec(prop::sample::select(vec!["", " ", "\n  ", "\r\n\t", " /* ,#] */ ", " // #,\n"]), 9),
            count in 0..4usize,
            removed in 0..4usize,
        ) {
            let items: Vec<_> = (0..count).map(|n| format!("{}\"{n}\"{}", gaps[2 * n], gaps[2 * n + 1])).collect();
            let mut file = JsoncFile(format!("{{\"l\": [{}{}]}}", items.join(","), gaps[8]));
            let comments = file.0.matches('#').count();
            file.push_item(&[], "l", "\"new").unwrap();
            prop_assert_eq!(file.remove_item(&[], "l", &removed.to_string()).unwrap(), removed < count);
            prop_assert_eq!(file.0.matches('#').count(), comments);

            let bare = file.0.replace("/* ,#] */", "").replace("// #,", "");
            let kept = (0..count).filter(|n| *n != removed).map(|n| n.to_string());
            let expected: Value = kept.chain(["\"new".into()]).collect();
            prop_assert_eq!(serde_json::from_str::<Value>(&bare).unwrap(), json!({"l": expected}));
        }
    }
}
