//! The manual's table of what a sandboxed user cannot do. Each row has the test of its name.

mod files;
mod limits;
mod metadata;
mod network;
mod processes;

use self::files::*;
use self::limits::*;
use self::metadata::*;
use self::network::*;
use self::processes::*;
use crate::support::in_repository;

macro_rules! rows {
    ($($test:ident $(if $needs:literal)?),* $(,)?) => {
        const ROWS: &[&str] = &[$(stringify!($test)),*];
        under_each_mechanism!($($test $(if $needs)?),*);
    };
}

rows! {
    read_the_gateways_files,
    reach_another_users_files,
    write_outside_their_folders,
    leave_the_project_by_a_link,
    change_modes_or_times_outside,
    lock_or_flag_a_readable_file,
    harm_others_by_wrecking_their_folders,
    see_or_signal_other_processes,
    share_memory_with_another_user,
    use_kernel_features_that_evade_the_rules,
    leave_a_process_behind,
    reach_a_unix_socket_outside,
    use_a_network_that_is_not_granted,
    reach_a_host_that_is_not_listed if "needs ip, and the right to make a network namespace",
    reach_a_private_address if "needs ip, and the right to make a network namespace",
    go_around_the_proxy if "needs ip, curl, and the right to make a network namespace",
    use_up_the_memory,
    use_up_the_processes if "needs perl with threads",
    fill_the_disk,
}

#[test]
fn the_manuals_table_has_these_rows_and_no_others() {
    let page = std::fs::read_to_string(in_repository("docs/sandbox.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| A user cannot |")).skip(2);
    let names: Vec<String> = table
        .map_while(|row| row.strip_prefix("| ")?.split(" |").next())
        .map(|cell| cell.to_lowercase().replace('\'', "").replace(' ', "_"))
        .collect();
    assert_eq!(names, ROWS);
}
