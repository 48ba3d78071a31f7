//! Gives the shared files in a response their links.

use bytes::Bytes;
use jangate_adapters::Links;
use jangate_protocol::threads::ThreadReadResult;

use super::{Caller, Runs};

impl Runs {
    pub(crate) fn links(&self, caller: &Caller, profile: &str) -> Links {
        let (files, caller, profile) = (self.files.clone(), caller.clone(), profile.to_owned());
        Links::new(move |id| caller.base_url.clone() + &files.link(&caller.identity, &profile, id))
    }

    /// `page` is the result of `thread/read`. It is parsed only if it may have a shared file.
    pub(crate) async fn with_links(&self, caller: &Caller, profile: &str, page: Bytes) -> Bytes {
        let (links, bytes) = (self.links(caller, profile), page.len());
        let link = move || {
            let has_files = str::from_utf8(&page).is_ok_and(|it| it.contains(r#""file_id""#));
            let read = has_files.then(|| serde_json::from_slice::<ThreadReadResult>(&page));
            let Some(Ok(mut thread)) = read else { return page };
            let files = thread.messages.iter_mut().flat_map(|message| &mut message.files);
            files.for_each(|file| links.add_to(file));
            serde_json::to_vec(&thread).map_or(page, Bytes::from)
        };
        self.quota.work_queue(&caller.identity.owner).run(bytes, link).await
    }
}
