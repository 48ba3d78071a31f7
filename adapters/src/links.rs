//! The links of shared files. They expire, so nothing stores them, and each response gets new ones.

use std::sync::Arc;

use jangate_protocol::shared_files::SharedFile;

/// Makes one reader's link for a file's id.
#[derive(Clone)]
pub struct Links(Arc<dyn Fn(&str) -> String + Send + Sync>);

impl Links {
    pub fn new(link: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        Self(Arc::new(link))
    }

    pub fn add_to(&self, file: &mut SharedFile) {
        file.url = Some(self.0(&file.file_id));
    }
}
