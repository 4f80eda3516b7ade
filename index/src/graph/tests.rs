//! The graph against a plain scan.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use super::{attached::BREADTH, *};
use crate::{Document, Index, Phrasings, simd::dot};

/// Far more than one search visits, so that a badly linked graph loses neighbours.
const TOOLS: usize = 20 * BREADTH;

/// A unit vector that depends only on `text`.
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

/// Tools come in families of twenty, which share their first sentence.
fn tool(number: usize, version: usize) -> Document {
    let description = format!("Family {}. Version {version}", number / 20 + 1_000 * version);
    Document { name: format!("tool{number}"), description, ..Document::default() }
}

fn embed(texts: &[&str]) -> Result<Vec<Option<Vector>>, ()> {
    Ok(texts.iter().map(|text| Some(vector_of(text))).collect())
}

fn space_of(tools: Vec<Document>, earlier: Option<&Space>) -> Space {
    let index = Index::new(tools);
    let mut space = Space::new(&index, earlier);
    space.fill(&index, &space.gaps(), embed).unwrap();
    space
}

/// The share of a plain scan's nearest ten that `space` finds.
fn recall(space: &Space, queries: &[Vector]) -> f32 {
    let found = |query: &Vector| {
        let cosine = |tool| space.vector(tool).unwrap().iter().zip(&**query).map(|(a, b)| a * b).sum::<f32>();
        let mut scan: Vec<_> = (0..space.filled()).map(|tool| (tool, cosine(tool))).collect();
        scan.sort_by(|a, b| b.1.total_cmp(&a.1));
        let nearest = space.nearest(query, 10);
        scan[..10].iter().filter(|(tool, _)| nearest.iter().any(|(found, _)| found == tool)).count()
    };
    queries.iter().map(found).sum::<usize>() as f32 / (10 * queries.len()) as f32
}

#[test]
fn finds_what_a_scan_finds_also_after_tools_change_or_go() {
    let mut before = space_of((0..TOOLS).map(|number| tool(number, 0)).collect(), None);
    let graph = Arc::new(before.build_graph());
    before.attach(Some(graph.clone()));
    let vectors = |space: &Space, step| -> Vec<_> {
        (0..space.filled()).step_by(step).map(|tool| space.vector(tool).unwrap().clone()).collect()
    };
    let queries = vectors(&before, 25);
    let met = std::cell::Cell::new(0);
    graph.walk(&queries[0], BREADTH, |_| met.replace(met.get() + 1) < usize::MAX);
    assert!(met.get() < TOOLS / 3, "{met:?}");
    assert!(
        Attached::new(graph, &before.fingerprints[..TOOLS / 4]).candidates(&queries[0], 10, None).is_none()
    );
    assert!(recall(&before, &queries) >= 0.98);

    // One in fifty goes, which moves all the later ones, and one in fifty changes.
    let kept = (0..TOOLS).filter(|number| number % 50 != 0);
    let after =
        space_of(kept.map(|number| tool(number, usize::from(number % 50 == 1))).collect(), Some(&before));
    assert!(!after.needs_graph());
    // The old queries include every tool that went, and the new ones every tool that changed.
    let changed = vectors(&after, 49);
    assert!(recall(&after, &queries) >= 0.98 && recall(&after, &changed) >= 0.98);
    for (position, vector) in changed.iter().enumerate() {
        assert_eq!(after.nearest(vector, 1)[0].0, 49 * position);
    }

    let mostly_changed = (0..TOOLS).map(|number| tool(number, number % 2)).collect();
    assert!(space_of(mostly_changed, Some(&before)).needs_graph());
}

fn assert_same_vectors(a: &Space, b: &Space) {
    assert_eq!(a.filled(), b.filled());
    for tool in 0..a.filled() {
        let (a_row, b_row) = (a.vector(tool).unwrap(), b.vector(tool).unwrap());
        assert!(a_row.len() == b_row.len() && a_row.iter().zip(&**b_row).all(|(a, b)| (a - b).abs() < 1e-5));
        assert!((a.mean_cosine(a_row) - b.mean_cosine(a_row)).abs() < 1e-4);
    }
}

#[test]
fn a_kept_graph_fills_a_new_space_but_for_what_has_changed() {
    let (folder, tools) =
        (tempfile::tempdir().unwrap(), Vec::from_iter((0..200).map(|number| tool(number, 0))));
    let file = |model| GraphFile::new(folder.path(), "name", model);
    // Twins have one fingerprint, and a node each.
    let mut tools = [&tools[..], &tools[..2]].concat();
    file("model").build(&space_of(tools.clone(), None), || ());
    assert!(file("other model").open().is_none());

    tools[7] = tool(7, 1);
    let (index, exact) = (Index::new(tools.clone()), space_of(tools, None));
    let mut space = Space::new(&index, None);
    space.attach(file("model").open().map(Arc::new));
    assert_eq!(space.filled(), index.len() - 1);
    space.fill(&index, &space.gaps(), embed).unwrap();
    assert!(!space.needs_graph());
    assert_same_vectors(&space, &exact);

    // Another graph, or none, takes nothing away.
    space.attach(Some(Arc::new(space_of(vec![tool(1, 0), tool(2, 1)], None).build_graph())));
    assert_same_vectors(&space, &exact);
    space.attach(None);
    assert_same_vectors(&space, &exact);
}

#[test]
fn a_graph_does_not_stand_in_for_phrasings() {
    let own = [(1, vec![vec!["a way to ask".into()]])].into();
    let index =
        Index::with_phrasings(vec![tool(0, 0), tool(1, 0)], Phrasings { own, ..Phrasings::default() });
    let (mut first, mut later) = (Space::new(&index, None), Space::new(&index, None));
    first.fill(&index, &first.gaps(), embed).unwrap();
    later.attach(Some(Arc::new(first.build_graph())));
    assert!(later.has(0) && !later.has(1));
    later.fill(&index, &later.gaps(), embed).unwrap();
    assert_eq!(later.nearest(first.vector(1).unwrap(), 1)[0].0, 1);
    assert!(later.phrased.contains_key(&1) && !later.needs_graph());
}

#[test]
fn documents_that_the_model_refuses_are_no_reason_to_build_again() {
    for tools in [0, 1, 10] {
        let index = Index::new((0..tools).map(|number| tool(number, 0)).collect());
        let mut space = Space::new(&index, None);
        space.fill(&index, &space.gaps()[..tools.div_ceil(2)], embed).unwrap();
        space.attach(Some(Arc::new(space.build_graph())));
        assert!(!space.needs_graph());
        assert_eq!(space.nearest(&vector_of("query"), usize::MAX).len(), tools.div_ceil(2));
    }
}

#[test]
fn a_walk_finds_the_nearest_of_the_documents_that_it_may_give() {
    let mut space = space_of((0..TOOLS).map(|number| tool(number, 0)).collect(), None);
    let graph = Arc::new(space.build_graph());
    space.attach(Some(graph.clone()));
    let (most, few): (Vec<_>, Vec<_>) = (0..TOOLS).partition(|tool| tool % 5 != 0);
    let (attached, mut missed) = (Attached::new(graph, &space.fingerprints), 0);
    for query in few.iter().step_by(10).map(|&tool| space.vector(tool).unwrap()) {
        assert!(attached.candidates(query, 10, Some(&most)).is_some());
        assert!(attached.candidates(query, 10, Some(&few)).is_none());
        for among in [&most, &few] {
            let found = space.nearest_among(query, 10, Some(among));
            assert!(found.len() == 10 && found.iter().all(|(tool, _)| among.contains(tool)));
            let nearer = among.iter().filter(|&&tool| dot(query, space.vector(tool).unwrap()) >= found[9].1);
            missed += nearer.count() - 10;
        }
    }
    assert!(missed <= 5, "{missed}");
}

#[test]
fn the_format_covers_how_a_vector_is_made() {
    let document = Document {
        name: "readFile".into(),
        description: "Opens it.  Then reads".into(),
        parameters: "path".into(),
        group: "my-disk".into(),
        group_description: "Files".into(),
        ..Document::default()
    };
    let views = [
        ("Opens it.", 1.0),
        ("read file: Opens it. Then reads path", 1.0),
        ("read file", 0.6),
        ("my disk: Files", 0.6),
    ];
    assert_eq!(
        (FORMAT, document.views(true)),
        (1, views.map(|(text, weight)| (text.to_owned(), weight)).into())
    );
}
