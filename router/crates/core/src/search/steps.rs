//! Splitting a request into the steps that it may spell out.
//!
//! The index splits only where a new request surely starts. A selection has places to spare, so it also
//! tries each comma and each "and".

use std::sync::LazyLock;

use regex::Regex;

const MOST: usize = 6;

static BREAK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[.!?;,]\s+|[。！？；，\n]| (?:and then|and|then) |然后|并且").expect("this pattern is valid")
});

/// Empty for a request of one step.
pub fn steps(request: &str) -> Vec<&str> {
    let is_long_enough = |part: &&str| {
        part.split_whitespace().count() >= 3 || part.chars().filter(|c| !c.is_ascii()).count() >= 4
    };
    let steps: Vec<_> = BREAK.split(request).map(str::trim).filter(is_long_enough).take(MOST).collect();
    if steps.len() > 1 { steps } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::steps;

    #[test]
    fn a_list_of_things_is_no_list_of_steps() {
        assert_eq!(
            steps("Read the file a.md and mail it to Wei, please"),
            ["Read the file a.md", "mail it to Wei"]
        );
        assert_eq!(steps("查一下天气，然后发邮件给我"), ["查一下天气", "发邮件给我"]);
        assert!(steps("Compare the prices of tea, rice and salt").is_empty());
    }
}
