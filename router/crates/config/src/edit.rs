//! Changing one key or list item of a JSON file with comments, leaving every other byte as it is.

use anyhow::{Context, Result, anyhow};
use jsonc_parser::{
    CollectOptions, ast,
    common::{Range, Ranged},
    tokens::Token,
};
use serde_json::Value;
use toolsift_secrets::Secrets;

use super::document::syntax;

#[derive(Clone, PartialEq)]
pub struct Editable(pub String);

/// A member of an object, with its value as it was written.
#[derive(Clone)]
pub struct Member {
    pub key: String,
    pub text: String,
    pub value: Value,
}

impl Member {
    pub fn new(key: &str, value: Value) -> Self {
        Self { key: key.to_owned(), text: format!("{value:#}"), value }
    }

    fn on_one_line(key: &str, value: Value) -> Self {
        Self { key: key.to_owned(), text: value.to_string(), value }
    }
}

impl Editable {
    /// Runs `work` on the object at `path`, with the offsets of all commas. None if there is none.
    fn inspect<T>(&self, path: &[&str], work: impl FnOnce(&ast::Object, &[usize]) -> T) -> Result<Option<T>> {
        // Spaces in place of a byte-order mark keep every offset.
        let text =
            self.0.strip_prefix('\u{feff}').map_or_else(|| self.0.clone(), |rest| format!("   {rest}"));
        let with_tokens = CollectOptions { tokens: true, ..Default::default() };
        let parsed = jsonc_parser::parse_to_ast(&text, &with_tokens, &syntax())?;
        let commas = parsed.tokens.iter().flatten().filter(|token| token.token == Token::Comma);
        let commas: Vec<_> = commas.map(|token| token.range.start).collect();
        let mut object =
            parsed.value.as_ref().and_then(ast::Value::as_object).context("it is not a JSON object")?;
        for key in path {
            let Some(member) = object.get(key) else { return Ok(None) };
            object = member.value.as_object().ok_or_else(|| anyhow!("\"{key}\" is not an object"))?;
        }
        Ok(Some(work(object, &commas)))
    }

    fn indent_at(&self, offset: usize) -> &str {
        let line = &self.0[self.0[..offset].rfind('\n').map_or(0, |newline| newline + 1)..offset];
        &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
    }

    pub fn members(&self, path: &[&str]) -> Result<Vec<Member>> {
        let member = |property: &ast::ObjectProp| Member {
            key: property.name.as_str().to_owned(),
            text: self.0[property.value.start()..property.value.end()]
                .replace("\r\n", "\n")
                .replace(&format!("\n{}", self.indent_at(property.start())), "\n"),
            value: property.value.clone().into(),
        };
        Ok(self
            .inspect(path, |object, _| object.properties.iter().map(member).collect())?
            .unwrap_or_default())
    }

    /// Each string value's JSON pointer, and where it stands in the text, with its quotes.
    pub fn string_spans(&self) -> Result<Vec<(String, std::ops::Range<usize>)>> {
        fn collect(pointer: String, value: &ast::Value, spans: &mut Vec<(String, std::ops::Range<usize>)>) {
            match value {
                ast::Value::StringLit(text) => spans.push((pointer, text.start()..text.end())),
                ast::Value::Object(object) => {
                    for member in &object.properties {
                        collect(extend_pointer(&pointer, member.name.as_str()), &member.value, spans);
                    }
                }
                ast::Value::Array(list) => {
                    for (index, item) in list.elements.iter().enumerate() {
                        collect(format!("{pointer}/{index}"), item, spans);
                    }
                }
                _ => {}
            }
        }
        let mut spans = Vec::new();
        self.inspect(&[], |object, _| {
            collect(String::new(), &ast::Value::Object(object.clone()), &mut spans)
        })?;
        Ok(spans)
    }

    /// `text`, without what looks like a credential in these `servers`.
    pub fn masked(text: &str, servers: &[Member]) -> String {
        fn collect(name: &str, value: &Value, secrets: &mut Secrets) {
            match value {
                Value::String(text) => secrets.add_named(name, text),
                Value::Object(fields) => {
                    fields.iter().for_each(|(name, value)| collect(name, value, secrets))
                }
                Value::Array(items) => secrets
                    .add_named("", &items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")),
                _ => {}
            }
        }
        let mut secrets = Secrets::default();
        servers.iter().for_each(|member| collect("", &member.value, &mut secrets));
        secrets.mask(text)
    }

    /// The object at `path` or, with a `key`, the list that it has there.
    fn container(&self, path: &[&str], key: Option<&str>) -> Result<Option<Container>> {
        let find = |object: &ast::Object, commas: &[usize]| {
            let Some(key) = key else {
                let named =
                    object.properties.iter().map(|member| (member.name.as_str().to_owned(), member.range()));
                return Ok(Some(Container {
                    range: object.range(),
                    items: named.collect(),
                    commas: commas.into(),
                }));
            };
            let Some(member) = object.get(key) else { return Ok(None) };
            let list = member.value.as_array().ok_or_else(|| anyhow!("\"{key}\" is not a list"))?;
            let text = |item: &ast::Value| {
                item.as_string_lit().map(|text| text.value.to_string()).unwrap_or_default()
            };
            let items = list.elements.iter().map(|item| (text(item), item.range())).collect();
            Ok(Some(Container { range: list.range(), items, commas: commas.into() }))
        };
        self.inspect(path, find)?.unwrap_or(Ok(None))
    }

    /// Whether there was such a key.
    pub fn remove(&mut self, path: &[&str], key: &str) -> Result<bool> {
        Ok(self.container(path, None)?.is_some_and(|object| self.remove_from(&object, key)))
    }

    /// Takes a string out of the list under `key`. Whether it was there.
    pub fn remove_item(&mut self, path: &[&str], key: &str, item: &str) -> Result<bool> {
        Ok(self.container(path, Some(key))?.is_some_and(|list| self.remove_from(&list, item)))
    }

    fn remove_from(&mut self, container: &Container, name: &str) -> bool {
        let Some(position) = container.items.iter().position(|(own, _)| own == name) else { return false };
        let comma =
            container.comma_after(position).or_else(|| container.comma_after(position.checked_sub(1)?));
        let range = container.items[position].1;
        let (mut start, mut end) = (range.start, range.end);
        if let Some(comma) = comma {
            self.0.remove(comma);
            (start, end) = if comma < start { (start - 1, end - 1) } else { (start, end) };
        }
        let (before, after) =
            (self.0[..start].trim_end_matches([' ', '\t']), self.0[end..].trim_start_matches([' ', '\t']));
        let next_line = after.strip_prefix('\n').or(after.strip_prefix("\r\n"));
        self.0 = match next_line.filter(|_| before.ends_with('\n')) {
            Some(next_line) => format!("{before}{next_line}"),
            // The last on a line takes the space before it, and leaves the one before the bracket.
            None if comma.is_some_and(|comma| comma <= start) && after.starts_with([']', '}']) => {
                format!("{before}{}", &self.0[end..])
            }
            None => format!("{}{after}", &self.0[..start]),
        };
        true
    }

    /// Adds a last member, indented like its neighbours. Objects on `path` are made as needed.
    pub fn insert(&mut self, path: &[&str], member: &Member) -> Result<()> {
        let Some(object) = self.container(path, None)? else {
            let (key, parent) = path.split_last().context("it is not a JSON object")?;
            self.insert(parent, &Member::new(key, Value::Object(Default::default())))?;
            return self.insert(path, member);
        };
        self.append(&object, &format!("{}: {}", Value::from(member.key.as_str()), member.text));
        Ok(())
    }

    /// Gives a key this value, where it stands if it has one.
    pub fn set(&mut self, path: &[&str], key: &str, value: Value) -> Result<()> {
        match self.inspect(path, |object, _| object.get(key).map(|member| member.value.range()))?.flatten() {
            Some(range) => self.0.replace_range(range.start..range.end, &value.to_string()),
            None => self.insert(path, &Member::on_one_line(key, value))?,
        }
        Ok(())
    }

    /// Adds a string to the list under `key`, which is made if need be.
    pub fn push_item(&mut self, path: &[&str], key: &str, item: &str) -> Result<()> {
        match self.container(path, Some(key))? {
            Some(list) => self.append(&list, &Value::from(item).to_string()),
            None => self.insert(path, &Member::on_one_line(key, [item].into()))?,
        }
        Ok(())
    }

    fn append(&mut self, container: &Container, text: &str) {
        let (Range { start, end }, last) = (container.range, container.items.last().map(|(_, range)| *range));
        let end_of_content = self.0[..end - 1].trim_end().len();
        let is_one_line = !self.0[start..end].contains('\n') && !text.contains('\n');
        if is_one_line && (last.is_some() || self.0[start..].starts_with('[')) {
            self.0.insert_str(end_of_content, &format!("{}{text}", if last.is_some() { " " } else { "" }));
        } else {
            let newline = if self.0.contains("\r\n") { "\r\n" } else { "\n" };
            let outer = self.indent_at(start).to_owned();
            let step = if outer.starts_with('\t') { "\t" } else { "  " };
            let indent =
                last.map(|last| self.indent_at(last.start)).filter(|indent| indent.len() > outer.len());
            let indent = indent.map_or_else(|| format!("{outer}{step}"), str::to_owned);
            let text = format!("\n{text}").replace('\n', &format!("{newline}{indent}"));
            self.0.replace_range(end_of_content..end - 1, &format!("{text}{newline}{outer}"));
        }
        if let Some(last) = last.filter(|_| container.comma_after(container.items.len() - 1).is_none()) {
            self.0.insert(last.end, ',');
        }
    }
}

/// The JSON pointer to the member `key` of the object at `pointer`.
pub fn extend_pointer(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// An object or a list.
struct Container {
    range: Range,
    /// Each with its key or, in a list, its text.
    items: Vec<(String, Range)>,
    /// The offsets of all the file's commas.
    commas: Vec<usize>,
}

impl Container {
    fn comma_after(&self, position: usize) -> Option<usize> {
        let next = self.items.get(position + 1).map_or(self.range.end, |(_, next)| next.start);
        self.commas.iter().copied().find(|comma| (self.items[position].1.end..next).contains(comma))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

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
            let mut file = Editable(before.clone());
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
            let mut file = Editable(format!("{{\"l\": [{}{}]}}", items.join(","), gaps[8]));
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
