//! Values that are held once, however often they are cloned or read again.
//!
//! A worker has each table's columns from the catalog, from the sink's state and from every later
//! look at either. With 1,000 wide tables, each such copy takes tens of megabytes.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LazyLock, Mutex, Weak};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Behaves as `T`. A mutation copies the value, which is then its own until it is interned again.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Interned<T>(Arc<T>);

#[derive(Default)]
struct Pool {
    /// By hash. Values that collide are merely not shared.
    values: HashMap<u64, Weak<dyn Any + Send + Sync>>,
    /// The size at which entries of dropped values are removed next.
    purge_size: usize,
}

static POOL: LazyLock<Mutex<Pool>> = LazyLock::new(Mutex::default);

impl<T: Hash + Eq + Any + Send + Sync> From<T> for Interned<T> {
    fn from(value: T) -> Self {
        let hash = xxhash_rust::xxh3::Xxh3DefaultBuilder.hash_one(&value);
        let mut pool = POOL.lock().expect("no holder panics");
        let known = pool.values.get(&hash).and_then(Weak::upgrade);
        if let Some(known) = known.and_then(|known| known.downcast::<T>().ok())
            && *known == value
        {
            return Self(known);
        }
        if pool.values.len() >= pool.purge_size {
            pool.values.retain(|_, value| value.strong_count() > 0);
            pool.purge_size = 2 * pool.values.len() + 1024;
        }
        let value = Arc::new(value);
        let weak: Weak<T> = Arc::downgrade(&value);
        pool.values.insert(hash, weak);
        Self(value)
    }
}

impl<T: Clone + Hash + Eq + Any + Send + Sync> Interned<T> {
    /// Shares the value again after a mutation.
    pub fn reintern(&mut self) {
        *self = T::clone(self).into();
    }
}

impl<T> Deref for Interned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Interned<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

impl<T: Hash + Eq + Any + Send + Sync> FromIterator<T> for Interned<Vec<T>> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut items = Vec::from_iter(items);
        items.shrink_to_fit();
        items.into()
    }
}

impl<'a, T> IntoIterator for &'a Interned<Vec<T>> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

impl<T: fmt::Debug> fmt::Debug for Interned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T: Serialize> Serialize for Interned<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        T::serialize(self, serializer)
    }
}

impl<'de, T: Deserialize<'de> + Hash + Eq + Any + Send + Sync> Deserialize<'de> for Interned<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_shared_and_a_mutation_affects_one_holder() {
        let first = Interned::from(vec![7_u8, 8]);
        let mut second: Interned<Vec<u8>> = serde_json::from_str("[7,8]").unwrap();
        assert!(Arc::ptr_eq(&first.0, &second.0));
        second.push(9);
        assert_eq!((&first[..], &second[..]), (&[7, 8][..], &[7, 8, 9][..]));
        second.pop();
        second.reintern();
        assert!(Arc::ptr_eq(&first.0, &second.0));
    }
}
