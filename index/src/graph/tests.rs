//! Tests graph search against an exact scan.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use super::{attached::MIN_BREADTH, *};
use crate::{Document, Index, Phrasings, Vector, simd::dot};

/// The size of the test catalog. It is far larger than one walk visits, so that a badly linked graph misses
/// neighbours.
const TOOLS: usize = 20 * MIN_BREADTH;

/// Returns a pseudo-random unit vector that depends only on `text`.
fn vector_of(text: &str) -> Vector {
    let component = |position: usize| {
        let mut hasher = DefaultHasher::new();
        (text, position).hash(&mut hasher);
        hasher.finish() as i32 as f32 / i32::MAX as f32
    };
    let mut vector: Vec<_> = (0..96).map(component).collect();
    crate::simd::normalize(&mut vector);
    vector.into()
}

/// Returns a test tool. Each twenty consecutive tools share their first sentence, so their vectors form a
/// cluster.
fn tool(number: usize, version: usize) -> Document {
    let description = format!("Family {}. Version {version}", number / 20 + 1_000 * version);
    Document::example(&format!("tool{number}"), &description)
}

fn tools(count: usize) -> Vec<Document> {
    (0..count).map(|number| tool(number, 0)).collect()
}

fn fill(space: &mut Space, index: &Index, max_gaps: usize) {
    let gaps: Vec<_> = space.gaps().into_iter().take(max_gaps).collect();
    let embed = |texts: &[&str]| Ok::<_, ()>(texts.iter().map(|text| Some(vector_of(text))).collect());
    space.fill(index, &gaps, embed).unwrap();
}

fn space_of(tools: Vec<Document>, earlier: Option<&Space>) -> Space {
    let index = Index::new(tools);
    let mut space = Space::new(&index, earlier);
    fill(&mut space, &index, usize::MAX);
    space
}

/// Returns the fraction of an exact scan's ten nearest documents that `space` finds.
fn recall(space: &Space, queries: &[Vector]) -> f32 {
    let found = |query: &Vector| {
        let cosine = |tool| space.vector(tool).unwrap().iter().zip(&**query).map(|(a, b)| a * b).sum::<f32>();
        let mut scan: Vec<_> = (0..space.embedded_count()).map(|tool| (tool, cosine(tool))).collect();
        scan.sort_by(|a, b| b.1.total_cmp(&a.1));
        let nearest = space.nearest(query, 10);
        scan[..10].iter().filter(|(tool, _)| nearest.iter().any(|(found, _)| found == tool)).count()
    };
    queries.iter().map(found).sum::<usize>() as f32 / (10 * queries.len()) as f32
}

#[test]
fn finds_what_a_scan_finds_also_after_tools_change_or_go() {
    let mut before = space_of(tools(TOOLS), None);
    let graph = Arc::new(before.build_graph());
    before.attach(Some(graph.clone()));
    let vectors = |space: &Space, step| -> Vec<_> {
        (0..space.embedded_count())
            .step_by(step)
            .map(|tool| Vector::from(space.vector(tool).unwrap()))
            .collect()
    };
    let queries = vectors(&before, 25);
    let visited = std::cell::Cell::new(0);
    graph.walk(&queries[0], MIN_BREADTH, |_| visited.replace(visited.get() + 1) < usize::MAX);
    assert!(visited.get() < TOOLS / 3, "{visited:?}");
    let mostly_removed = AttachedGraph::new(graph, &before.fingerprints[..TOOLS / 4]);
    assert!(mostly_removed.candidates(&queries[0], 10, None).is_none());
    assert!(recall(&before, &queries) >= 0.98);

    // One tool in fifty is removed, which shifts the positions of all later tools, and one in fifty changes.
    let remaining = (0..TOOLS).filter(|number| number % 50 != 0);
    let remaining = remaining.map(|number| tool(number, usize::from(number % 50 == 1)));
    let after = space_of(remaining.collect(), Some(&before));
    assert!(!after.needs_graph());
    // `queries` includes the vector of every removed tool, and `changed` the vector of every changed tool.
    let changed = vectors(&after, 49);
    assert!(recall(&after, &queries) >= 0.98 && recall(&after, &changed) >= 0.98);
    for (position, vector) in changed.iter().enumerate() {
        assert_eq!(after.nearest(vector, 1)[0].0, 49 * position);
    }

    let mostly_changed = (0..TOOLS).map(|number| tool(number, number % 2)).collect();
    assert!(space_of(mostly_changed, Some(&before)).needs_graph());
}

fn assert_same_vectors(a: &Space, b: &Space) {
    assert_eq!(a.embedded_count(), b.embedded_count());
    for tool in 0..a.embedded_count() {
        let (a_row, b_row) = (a.vector(tool).unwrap(), b.vector(tool).unwrap());
        assert!(a_row.len() == b_row.len() && a_row.iter().zip(&*b_row).all(|(a, b)| (a - b).abs() < 1e-5));
    }
}

#[test]
fn a_cached_graph_supplies_the_vectors_of_unchanged_documents() {
    let folder = tempfile::tempdir().unwrap();
    let file = |model| GraphFile::new(folder.path(), "name", model);
    // Two tools occur twice. Identical tools share a fingerprint, but each needs its own node.
    let mut tools = [tools(200), tools(2)].concat();
    file("model").build(&space_of(tools.clone(), None), || ());
    assert!(file("other model").open().is_none());

    tools[7] = tool(7, 1);
    let index = Index::new(tools.clone());
    let exact = space_of(tools, None);
    let mut space = Space::new(&index, None);
    space.attach(file("model").open().map(Arc::new));
    assert_eq!(space.embedded_count(), index.len() - 1);
    fill(&mut space, &index, usize::MAX);
    assert!(!space.needs_graph());
    assert_same_vectors(&space, &exact);

    // Attaching a different graph, or no graph, must not lose any vector.
    space.attach(Some(Arc::new(space_of(vec![tool(1, 0), tool(2, 1)], None).build_graph())));
    assert_same_vectors(&space, &exact);
    space.attach(None);
    assert_same_vectors(&space, &exact);
}

#[test]
fn a_document_with_phrasings_does_not_take_its_vector_from_the_graph() {
    let own = [(1, vec![vec!["a way to ask".into()]])].into();
    let index = Index::with_phrasings(tools(2), Phrasings { custom: own, ..Phrasings::default() });
    let (mut first, mut later) = (Space::new(&index, None), Space::new(&index, None));
    fill(&mut first, &index, usize::MAX);
    later.attach(Some(Arc::new(first.build_graph())));
    assert!(later.has_vector(0) && !later.has_vector(1));
    fill(&mut later, &index, usize::MAX);
    assert_eq!(later.nearest(first.vector(1).unwrap(), 1)[0].0, 1);
    assert!(later.phrased.contains_key(&1) && !later.needs_graph());
}

#[test]
fn documents_that_the_model_refuses_are_no_reason_to_build_again() {
    for count in [0, 1, 10] {
        let index = Index::new(tools(count));
        let mut space = Space::new(&index, None);
        fill(&mut space, &index, count.div_ceil(2));
        space.attach(Some(Arc::new(space.build_graph())));
        assert!(!space.needs_graph());
        assert_eq!(space.nearest(vector_of("query"), usize::MAX).len(), count.div_ceil(2));
    }
}

#[test]
fn a_filtered_walk_finds_the_nearest_allowed_documents() {
    let mut space = space_of(tools(TOOLS), None);
    let graph = Arc::new(space.build_graph());
    space.attach(Some(graph.clone()));
    let (most, few): (Vec<_>, Vec<_>) = (0..TOOLS).partition(|tool| tool % 5 != 0);
    let attached = AttachedGraph::new(graph, &space.fingerprints);
    let mut missed = 0;
    for &tool in few.iter().step_by(10) {
        let query = &space.vector(tool).unwrap();
        assert!(attached.candidates(query, 10, Some(&most)).is_some());
        assert!(attached.candidates(query, 10, Some(&few)).is_none());
        for allowed in [&most, &few] {
            let found = space.nearest_allowed(query, 10, Some(allowed));
            assert!(found.len() == 10 && found.iter().all(|(tool, _)| allowed.contains(tool)));
            let cosines = allowed.iter().map(|&tool| dot(query, &space.vector(tool).unwrap()));
            missed += cosines.filter(|cosine| *cosine >= found[9].1).count() - 10;
        }
    }
    assert!(missed <= 5, "{missed}");
}

#[test]
fn changing_the_embedded_texts_needs_a_new_format_version() {
    let document = Document {
        parameters: "path".into(),
        group: "my-disk".into(),
        group_description: "Files".into(),
        ..Document::example("readFile", "Opens it.  Then reads")
    };
    assert_eq!(document.embedded_text(2), "my disk: read file. Opens it. Then reads | path");
    assert_eq!(document.embedded_text(1), "read file. Opens it. Then reads | path");
    assert_eq!(FORMAT, 2);
}
