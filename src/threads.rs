//! Doing the same slow work for many things at once.

/// Runs `work` on a thread for each item, which suits work that mostly waits for syncs. An item that
/// gets no thread is done on this one.
pub(crate) fn side_by_side<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let work = &work;
        let start = |item| std::thread::Builder::new().spawn_scoped(scope, move || work(item));
        let threads: Vec<_> = items.iter().map(start).collect();
        let finish = |(thread, item)| match thread {
            Ok(thread) => std::thread::ScopedJoinHandle::join(thread)
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => work(item),
        };
        threads.into_iter().zip(items).map(finish).collect()
    })
}
