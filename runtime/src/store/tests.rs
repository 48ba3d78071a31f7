use std::time::Duration;

use jangate_protocol::threads::{HistoryChange, ThreadListParams};
use tempfile::TempDir;

use super::*;
use crate::history::{Answer, Body, Entry};

fn threads() -> (Threads, TempDir) {
    let home = tempfile::tempdir().unwrap();
    (Home::new(Some(home.path().into())).threads().unwrap(), home)
}

async fn open(threads: &Threads) -> Conversation {
    Conversation::open(threads.clone(), "t".into()).await.unwrap()
}

async fn begin(
    conversation: &mut Conversation,
    keep: Option<usize>,
) -> Result<Opening, ThreadError> {
    let change = keep.map(|keep| HistoryChange { keep, ..HistoryChange::default() });
    conversation.begin_turn(Entry::input("question".into(), None), change).await
}

/// Without an `answer`, the turn has failed.
async fn finish(opening: Opening, answer: Option<&str>) -> Saved {
    let Opening { mut history, question, attempt } = opening;
    let said = |text: &str| Answer { content: Some(text.into()), ..Answer::default() };
    history.entries.push(question);
    history.entries.extend(answer.map(|text| Entry::new(Body::Answer(said(text)))));
    attempt.save(history, answer.is_some(), SavedOptions::default()).await
}

async fn answers_on_disk(threads: &Threads) -> Vec<String> {
    let entries = open(threads).await.history.entries;
    entries.iter().filter_map(|it| Some(it.answer()?.content.as_ref()?.text())).collect()
}

#[tokio::test]
async fn a_turn_holds_its_thread_and_the_next_one_sees_what_it_saved() {
    let (threads, _home) = threads();
    let (mut first, mut second) = (open(&threads).await, open(&threads).await);
    let opening = begin(&mut first, None).await.unwrap();
    assert!(matches!(begin(&mut second, None).await, Err(ThreadError::Busy)));
    finish(opening, Some("one")).await.result.unwrap();

    let saved = finish(begin(&mut second, None).await.unwrap(), Some("two")).await;
    assert_eq!(saved.conversation.turns, 2);
    assert_eq!(answers_on_disk(&threads).await, ["one", "two"]);
}

#[tokio::test]
async fn an_answer_is_replaced_only_by_another_answer() {
    let (threads, _home) = threads();
    finish(begin(&mut open(&threads).await, None).await.unwrap(), Some("old")).await;
    for (answer, kept) in [(None, "old"), (Some(" "), "old"), (Some("new"), "new")] {
        let saved = finish(begin(&mut open(&threads).await, Some(0)).await.unwrap(), answer).await;
        assert_eq!(saved.has_replaced, kept == "new");
        assert_eq!(answers_on_disk(&threads).await, [kept]);
    }
}

#[tokio::test]
async fn a_refused_edit_leaves_the_conversation_usable() {
    let (threads, _home) = threads();
    let opening = begin(&mut open(&threads).await, None).await.unwrap();
    let mut conversation = finish(opening, Some("one")).await.conversation;
    let refused = begin(&mut conversation, Some(3)).await;
    assert!(matches!(refused, Err(ThreadError::KeepTooLarge { keep: 3, held: 2 })));
    assert_eq!(begin(&mut conversation, None).await.unwrap().history.len(), 2);
}

#[tokio::test]
async fn a_locked_index_does_not_stop_the_thread_that_waits_for_it() {
    let (threads, _home) = threads();
    finish(begin(&mut open(&threads).await, None).await.unwrap(), Some("one")).await;
    let other_process = rusqlite::Connection::open(threads.0.root.join(INDEX_FILE)).unwrap();
    other_process.execute_batch("BEGIN EXCLUSIVE").unwrap();
    // If the list blocked this thread, the lock would outlast SQLite's wait, and the page would
    // report the index as damaged.
    let release = async {
        tokio::time::sleep(Duration::from_millis(10)).await;
        drop(other_process);
    };
    let (page, ()) = tokio::join!(threads.clone().list(ThreadListParams::default()), release);
    let page = page.unwrap();
    assert_eq!((page.threads.len(), page.damaged.len()), (1, 0));
}
