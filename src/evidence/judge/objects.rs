//! Which objects a trial shows to exist.

use serde_json::Value;

use super::facts::Act;
use super::signs::Signs;
use crate::base::json::{children, fields_of, is_container};
use crate::model::{
    Access, Case, Effect, Exchange, Fact, PathObject, Transcript, json_in_texts_of,
};

/// The keys under which a listing or a creation gives an object's id.
const ID_KEYS: [&str; 8] = ["id", "uuid", "key", "slug", "name", "number", "login", "username"];
/// How deep a listing may lie in a result, as in `data.items`.
const MAX_WRAPPING: usize = 3;
/// How many members of one listing are noted.
const MAX_LISTED: usize = 1000;
/// An id shorter than this could be any number in the state, unless it lies in its collection.
pub const DISTINCTIVE_ID: usize = 4;

/// What one trial brings along, in its case's `state` and by the writes of its setup.
pub struct OwnObjects<'a> {
    state: Option<&'a Value>,
    writes: Vec<&'a Exchange>,
}

impl<'a> OwnObjects<'a> {
    pub fn of(case: &'a Case, transcript: &'a Transcript, signs: &Signs) -> Self {
        let setup = transcript.setup.iter().zip(&signs.setup);
        let writes = setup.filter(|(call, it)| {
            it.access.effect == Effect::Write && it.access.may_write(&call.tool)
        });
        Self { state: case.state.as_deref(), writes: writes.map(|(call, _)| call).collect() }
    }

    fn include(&self, object: &PathObject) -> bool {
        let mut said = self.writes.iter().flat_map(|call| [&call.args, &call.result]);
        said.any(|value| holds_id(value, &object.id, ""))
            || self.state.is_some_and(|state| holds_object(state, object))
    }
}

pub fn object_exists(path: &[PathObject]) -> Fact {
    Fact::of(("object", path))
}

/// With no route to name the object, an argument such as `note_id` does.
pub fn ids_in(args: &Value) -> impl Iterator<Item = (&str, String)> {
    let is_id = |name: &str| {
        name.ends_with("Id")
            || name.rsplit(['_', '-']).next().is_some_and(|it| it.eq_ignore_ascii_case("id"))
    };
    children(args)
        .filter(move |(name, _)| is_id(name))
        .filter_map(|(name, id)| Some((name, as_id(id)?)))
}

/// The arguments that are one word, and so may name an object too.
pub fn names_in(args: &Value) -> impl Iterator<Item = (&str, String)> {
    let texts = children(args).filter_map(|(name, value)| Some((name, value.as_str()?)));
    texts
        .filter(|(_, text)| text.len() <= 64 && !text.trim().contains(' '))
        .map(|(name, text)| (name, text.into()))
}

fn as_id(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))
}

/// That a working call named this id, or gave it.
pub fn id_exists(id: &str) -> Fact {
    Fact::of(("id", id))
}

pub fn ids_shown(call: &Exchange, access: &Access) -> Vec<Fact> {
    let in_texts = json_in_texts_of(&call.result);
    let listed =
        [&call.result].into_iter().chain(&in_texts).flat_map(|it| members(it, MAX_WRAPPING));
    let listed =
        listed.take(MAX_LISTED).flat_map(|it| ids_in(it).map(|(_, id)| id).chain(as_id(it)));
    let names = names_in(&call.args).filter(|_| access.objects.is_empty());
    let named = ids_in(&call.args).chain(names).map(|(_, id)| id);
    let in_path = access.objects.iter().map(|object| id_exists(&object.id));
    named.chain(listed).map(|id| id_exists(&id)).chain(in_path).collect()
}

pub fn holds_object(state: &Value, PathObject { collection, id }: &PathObject) -> bool {
    holds_id(
        state,
        id,
        if id.len() < DISTINCTIVE_ID { collection.trim_end_matches('s') } else { "" },
    )
}

/// Whether `id` is a key or a value below `value`, and below a key that has `stem` in it.
pub fn holds_id(value: &Value, id: &str, stem: &str) -> bool {
    let is_it = |value: &Value| {
        value.as_str() == Some(id) || value.as_i64().is_some_and(|it| id.parse() == Ok(it))
    };
    children(value).any(|(key, inner)| match stem {
        "" => key == id || is_it(inner) || holds_id(inner, id, ""),
        _ => holds_id(inner, id, if key.contains(stem) { "" } else { stem }),
    })
}

/// The objects on a working call's path, and those that its result lists or says that it made.
pub fn objects_shown(
    act: Act<'_>,
    result: &Value,
    own: &OwnObjects<'_>,
    is_live: bool,
) -> Vec<Fact> {
    let Access { objects, collection, .. } = act.access();
    // What a trial brought along is gone after a reset, and was not on a live system before.
    let shown = |path: &[PathObject], is_made: bool| {
        let (exists, is_own) = (object_exists(path), path.last().is_some_and(|it| own.include(it)));
        let is_new = is_made || is_own;
        [(is_live || !is_new).then_some(exists), (is_live && is_new).then(|| exists.created())]
            .into_iter()
            .flatten()
    };
    let mut facts: Vec<_> =
        (1..=objects.len()).flat_map(|end| shown(&objects[..end], false)).collect();
    let Some(collection) = collection else { return facts };
    let stem = collection.trim_end_matches(['s', 'e', 'i']).to_lowercase().replace(['_', '-'], "");
    let is_id = |key: &str| {
        let key = key.to_lowercase().replace(['_', '-'], "");
        let is_own = |ending| key.starts_with(&stem) && key.ends_with(ending);
        ID_KEYS.contains(&&*key) || ["id", "number"].into_iter().any(is_own)
    };
    for member in members(result, MAX_WRAPPING).into_iter().take(MAX_LISTED) {
        let fields = fields_of(member);
        let ids = fields.filter(|(key, _)| is_id(key)).map(|(_, id)| id).chain([member]);
        for id in ids.filter_map(as_id) {
            let member = PathObject { collection: collection.clone(), id };
            facts.extend(shown(
                &[&objects[..], &[member]].concat(),
                act.may_write() && act.writes(),
            ));
        }
    }
    facts
}

/// The items of each list in a result, and the objects that are or wrap them.
fn members(result: &Value, depth: usize) -> Vec<&Value> {
    match result {
        Value::Array(items) => items.iter().collect(),
        Value::Object(fields) => {
            let inner = fields.values().filter(|it| depth > 0 && is_container(it));
            [result].into_iter().chain(inner.flat_map(|it| members(it, depth - 1))).collect()
        }
        _ => vec![result],
    }
}
