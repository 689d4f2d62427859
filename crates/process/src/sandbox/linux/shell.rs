//! Recognising a shell that is given one plain command.

use std::ffi::OsString;

/// The words of LINE, if the arguments are `-c LINE` and a shell would do nothing with LINE but split it.
pub fn plain_command(args: &[OsString]) -> Option<Vec<OsString>> {
    let args: Vec<&str> = args.iter().map(|arg| arg.to_str()).collect::<Option<_>>()?;
    let (["-c" | "-lc", line] | ["-l", "-c", line] | ["-c", "-l" | "--", line]) = args[..] else { return None };
    split(line)
}

fn split(line: &str) -> Option<Vec<OsString>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    for character in line.trim_matches([' ', '\t', '\n']).chars() {
        match (quote, character) {
            (None, ' ' | '\t') => words.extend(word.take()),
            (None, '\'' | '"') => (quote, word) = (Some(character), word.or(Some(String::new()))),
            (Some(open), _) if open == character => quote = None,
            (Some('"'), '$' | '`' | '\\' | '!') => return None,
            (None, '=') if words.is_empty() || word.is_none() => return None,
            (None, _) if !character.is_alphanumeric() && !"-_./:,+@%=".contains(character) => return None,
            _ => word.get_or_insert_default().push(character),
        }
    }
    quote.is_none().then(|| words.into_iter().chain(word).map(Into::into).collect())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_plain_line_is_split_as_the_shell_splits_it(rest in r#"([a=é ]{1,3}|'[a $"\\;]{0,3}'|"[a $'\\;]{0,3}"|[;$*~#'"\\\n]){0,4}"#) {
            let line = format!("printf '<%s>' first {rest}");
            if let Some(words) = split(&line) {
                let printed = Command::new("/bin/sh").args(["-c", &line]).output()?.stdout;
                let expected: String = words[2..].iter().map(|word| format!("<{}>", word.display())).collect();
                prop_assert_eq!(String::from_utf8(printed)?, expected);
            }
        }
    }

    #[test]
    fn only_one_plain_command_is_recognised() {
        let words = |args: &[&str]| args.iter().map(OsString::from).collect::<Vec<_>>();
        assert_eq!(
            plain_command(&words(&["-lc", "ls  --to=x 'a b' \"\"\n"])),
            Some(words(&["ls", "--to=x", "a b", ""]))
        );
        for line in ["a; b", "a\nb", "a | b", "a > b", "a $(b)", "a \"$b\"", "a *", "X=1 a", "a 'b"] {
            assert_eq!(plain_command(&words(&["-c", line])), None, "{line}");
        }
    }
}
