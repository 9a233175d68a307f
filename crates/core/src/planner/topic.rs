//! Finds the bindings of a topic exchange that match a routing key, without trying each.

use std::collections::{HashMap, HashSet};

/// A tree of binding keys, one word to a level. Node 0 is the root.
pub struct Topics<'a, T> {
    children: HashMap<(usize, &'a str), usize>,
    bound: Vec<Vec<T>>,
}

impl<'a, T: Copy> Topics<'a, T> {
    pub fn new(bindings: impl Iterator<Item = (&'a str, T)>) -> Self {
        let mut topics = Self { children: HashMap::new(), bound: vec![Vec::new()] };
        for (key, item) in bindings {
            let mut node = 0;
            for word in words(key) {
                node = *topics.children.entry((node, word)).or_insert_with(|| {
                    topics.bound.push(Vec::new());
                    topics.bound.len() - 1
                });
            }
            topics.bound[node].push(item);
        }
        topics
    }

    pub fn matching(&self, routing_key: &'a str) -> Vec<T> {
        let words: Vec<_> = words(routing_key).collect();
        let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![(0, 0)]);
        while let Some((node, used)) = pending.pop() {
            if !seen.insert((node, used)) {
                continue;
            }
            let child = |word| self.children.get(&(node, word)).copied();
            if let Some(any) = child("#") {
                pending.extend((used..=words.len()).map(|used| (any, used)));
            }
            match words.get(used) {
                Some(word) => pending.extend([*word, "*"].into_iter().filter_map(child).map(|next| (next, used + 1))),
                None => found.extend(&self.bound[node]),
            }
        }
        found
    }
}

/// The empty key has no words.
fn words(key: &str) -> impl Iterator<Item = &str> {
    key.split('.').filter(move |_| !key.is_empty())
}
