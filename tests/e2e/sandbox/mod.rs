//! The sandbox, under each mechanism and as a user other than root.
//!
//! Every target is a file, process or server that the test made. Each probe that has to fail is
//! also run where it has to succeed, which shows that the test can fail.

/// Makes two tests of each function. `if "…"` says what it needs beyond a default system.
macro_rules! under_each_mechanism {
    ($($test:ident $(if $needs:literal)?),* $(,)?) => {
        mod landlock {
            $(
                #[tokio::test]
                $(#[ignore = $needs])?
                async fn $test() {
                    super::$test(crate::sandbox::stage::Mechanism::Landlock).await;
                }
            )*
        }

        mod bubblewrap {
            $(
                #[tokio::test]
                #[ignore = "needs bubblewrap and the right to make a user namespace"]
                async fn $test() {
                    super::$test(crate::sandbox::stage::Mechanism::Bubblewrap).await;
                }
            )*
        }
    };
}

mod cannot;
pub mod choosing;
mod commands;
mod everyday;
mod internet;
mod job;
mod proxy;
mod short_of_memory;
pub mod stage;
mod syscalls;
