//! Writes out a workload over a list of tensors, whose file has each line and each input only once.

use anyhow::{Context, Result, ensure};
use hotfuse::DynFunction;

/// Far more than a model has.
const MOST_MEMBERS: usize = 1 << 12;

/// Repeats each `{...}` of the program for every member, with its number for `$`. An input with a `$` in its name is
/// repeated too, with the member's shape for the `$` in its description. `members` has a count for each shape.
pub(super) fn write_out(program: &mut String, inputs: &mut toml::Table, members: &toml::Table) -> Result<()> {
    let mut shapes = Vec::new();
    for (shape, count) in members {
        let count = count.as_integer().and_then(|count| usize::try_from(count).ok());
        let count = count.with_context(|| format!("the members of shape `{shape}` must be a count"))?;
        ensure!(count <= MOST_MEMBERS - shapes.len(), "there are more than {MOST_MEMBERS} members");
        shapes.extend(std::iter::repeat_n(shape, count));
    }
    let numbered = |text: &str, number: usize| text.replace('$', &number.to_string());

    let mut pieces = program.split('{');
    let mut written = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (repeated, rest) = piece.split_once('}').context("a `{` of the program has no `}`")?;
        for number in 0..shapes.len() {
            written += &numbered(repeated, number);
            ensure!(
                written.len() <= DynFunction::MAX_TEXT_BYTES,
                "the program is too long for so many members"
            );
        }
        written += rest;
    }
    *program = written;

    for (name, described) in std::mem::take(inputs) {
        match described.as_str().filter(|_| name.contains('$')) {
            None => inputs.extend([(name, described)]),
            Some(text) => inputs.extend(
                (0..)
                    .zip(&shapes)
                    .map(|(number, shape)| (numbered(&name, number), text.replace('$', shape).into())),
            ),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::parse;

    const FILE: &str =
        "[a]\nprogram = 'y = {sum(x$) + }s'\ninputs = { 'x$' = 'f32[$]', s = 0.5 }\nmembers = ";

    #[test]
    fn a_list_is_written_out_for_each_member() {
        let workloads = parse(&format!("{FILE}{{ '2,3' = 2, '5' = 1 }}")).unwrap();
        assert_eq!(workloads[0].entry.program, "y = sum(x0) + sum(x1) + sum(x2) + s");
        let shapes: Vec<_> = workloads[0].program().unwrap().1.shapes().into_iter().map(|it| it.1).collect();
        assert_eq!(shapes, [&[2, 3][..], &[2, 3], &[5]]);
    }

    #[test]
    fn a_list_that_cannot_be_written_out_is_refused() {
        let unclosed = FILE.replace("+ }", "+ ") + "{ '5' = 1 }";
        let counted = |count: &str| format!("{FILE}{{ '5' = {count} }}");
        for (file, words) in
            [(counted("-1"), "a count"), (counted("9999"), "more than"), (unclosed, "has no `}`")]
        {
            let refusal = format!("{:#}", parse(&file).err().unwrap());
            assert!(refusal.contains(words), "{refusal}");
        }
    }
}
