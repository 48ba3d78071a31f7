//! Finding a path in a project, and opening or deleting what is there.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use jangate_lease::policy::Project;

use super::error::{FileError, quoted};
use super::path::FilePath;
use super::{Download, UserFiles};
use crate::pool::create_private_dir;
use crate::telemetry::files::{FileAction, FileName};

/// A path in a project. Its methods that open something block.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) project: Project,
    pub(super) path: FilePath,
}

impl Place {
    pub(super) fn error(&self, error: io::Error) -> FileError {
        FileError::at(&self.path, error)
    }

    fn cwd(&self) -> String {
        self.project.names().join("/")
    }

    pub(super) fn name_in_audit(&self) -> FileName {
        FileName::InProject { cwd: self.cwd(), path: self.path.to_string() }
    }

    /// As for a session, no link may lead to the project. One that was never made is `Missing`.
    pub(super) fn open_project(&self) -> Result<Dir, FileError> {
        match jangate_os::open_folder_without_links(&self.project.path()) {
            Ok(folder) => Ok(Dir::from_std_file(folder.into())),
            Err(error) if error.kind() == ErrorKind::NotADirectory => {
                Err(FileError::Invalid(format!("cwd {} is not a folder", quoted(self.cwd()))))
            }
            Err(error) => Err(self.error(error)),
        }
    }

    pub(super) fn open_parent(&self) -> Result<Dir, FileError> {
        self.open_project()?.open_dir(self.path.parent()).map_err(|it| self.error(it))
    }

    /// Like [`Self::open_parent`], and makes the folders that are missing.
    pub(super) fn make_parent(&self) -> Result<Dir, FileError> {
        if let Err(FileError::Missing(_)) = self.open_project() {
            let workspace = make_private_folder(self.project.workspace())?;
            workspace.create_dir_all(self.cwd()).map_err(|it| FileError::at(self.cwd(), it))?;
        }
        match self.open_parent() {
            Err(FileError::Missing(_)) => {
                let made = self.open_project()?.create_dir_all(self.path.parent());
                made.map_err(|it| self.error(it)).and_then(|()| self.open_parent())
            }
            opened => opened,
        }
    }
}

/// For a path that no tool can change.
pub(super) fn make_private_folder(path: &Path) -> io::Result<Dir> {
    create_private_dir(path)?;
    Dir::open_ambient_dir(path, ambient_authority())
}

/// `None` for anything but a regular file. A pipe or a device could block for ever.
pub(super) fn open_regular(base: &Dir, path: &Path) -> io::Result<Option<File>> {
    // Opening a device can by itself have effects. The second look catches a swap.
    if !base.metadata(path)?.is_file() {
        return Ok(None);
    }
    let mut options = OpenOptions::new();
    options.read(true).custom_flags(jangate_os::OPEN_WITHOUT_WAITING);
    let file = base.open_with(path, &options)?;
    Ok(file.metadata()?.is_file().then(|| file.into_std()))
}

impl UserFiles {
    pub(super) fn place(&self, cwd: Option<&str>, path: FilePath) -> Result<Place, FileError> {
        Ok(Place { project: self.workspace.project(cwd).map_err(FileError::Invalid)?, path })
    }

    /// It follows links, as long as they stay in the project.
    pub(crate) async fn open(
        self: &Arc<Self>,
        cwd: Option<&str>,
        path: &str,
    ) -> Result<Download, FileError> {
        let place = self.place(cwd, FilePath::of_entry(path)?)?;
        self.run(move |user| {
            let file = open_regular(&place.open_project()?, place.path.as_ref());
            let file = file.map_err(|it| place.error(it))?;
            let file = file.ok_or_else(|| FileError::conflict(&place.path, "is not a file"))?;
            Ok(Download::new(user, file, place.name_in_audit(), place.path.name().into(), None)?)
        })
        .await
    }

    /// A link is deleted, and never what it leads to.
    pub(crate) async fn delete(
        self: &Arc<Self>,
        cwd: Option<&str>,
        path: &str,
        is_recursive: bool,
    ) -> Result<(), FileError> {
        let place = self.place(cwd, FilePath::of_entry(path)?)?;
        self.run(move |user| {
            let (parent, name) = (place.open_parent()?, place.path.name());
            let removed = match parent.remove_file(name) {
                Err(error) if error.kind() == ErrorKind::IsADirectory => match is_recursive {
                    true => jangate_os::remove_tree_in(&parent, name.as_ref()),
                    false => parent.remove_dir(name),
                },
                removed => removed,
            };
            removed.map_err(|it| place.error(it))?;
            user.audit(&place.name_in_audit(), FileAction::Deleted);
            Ok(())
        })
        .await
    }
}
