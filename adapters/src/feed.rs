//! What a turn has produced so far, for any number of readers who each go at their own pace.

use tokio::sync::watch;

/// A turn that produces more is stopped.
const MAX_BYTES: usize = 32 * 1024 * 1024;
const MAX_BATCH: usize = 512;

pub(crate) struct Log<T> {
    pub(crate) items: Vec<T>,
    pub(crate) bytes: usize,
}

/// Dropping it ends the feed.
pub(crate) struct Writer<T>(watch::Sender<Log<T>>);

pub(crate) struct Reader<T> {
    log: watch::Receiver<Log<T>>,
    pub(crate) position: usize,
}

pub(crate) fn feed<T>() -> (Writer<T>, Reader<T>) {
    let (writer, log) = watch::channel(Log { items: Vec::new(), bytes: 0 });
    (Writer(writer), Reader { log, position: 0 })
}

impl<T> Writer<T> {
    pub(crate) fn push(&self, item: T, bytes: usize) {
        self.0.send_modify(|log| {
            log.items.push(item);
            log.bytes += bytes + size_of::<T>();
        });
    }

    pub(crate) fn len(&self) -> usize {
        self.0.borrow().items.len()
    }

    pub(crate) fn overflow(&self) -> Option<String> {
        (self.0.borrow().bytes > MAX_BYTES)
            .then(|| format!("the turn's output is over {MAX_BYTES} bytes"))
    }
}

impl<T: Clone> Reader<T> {
    pub(crate) fn at(&self, position: usize) -> Self {
        Self { log: self.log.clone(), position }
    }

    pub(crate) fn log(&self) -> watch::Ref<'_, Log<T>> {
        self.log.borrow()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.log.has_changed().is_err()
    }

    pub(crate) async fn ended(&self) {
        let mut log = self.log.clone();
        while log.changed().await.is_ok() {}
    }

    /// What there is, or `None` at the end.
    pub(crate) async fn next(&mut self) -> Option<Vec<T>> {
        let position = self.position;
        let log = self.log.wait_for(|log| log.items.len() > position).await.ok()?;
        let batch: Vec<T> = log.items[position..].iter().take(MAX_BATCH).cloned().collect();
        self.position += batch.len();
        Some(batch)
    }
}
