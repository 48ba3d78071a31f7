//! Real Postgres and real PgBouncer, each in a scratch folder.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::sync::OnceCell;

use crate::unprivileged::{Unprivileged, find_program};
use crate::{eventually, free_address, outcome, process};

/// Debian keeps the server's programs off the `PATH`, in a folder for each version.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let mut folders: Vec<_> = versions.map(|it| it.unwrap().path().join("bin")).collect();
    folders.sort();
    let initdb = find_program("initdb", folders.into_iter().rev());
    initdb.canonicalize().unwrap().with_file_name(name)
}

/// [`Postgres::PASSWORD`], hashed with one round. The usual 4,096 stall a debug build at each connection.
const STORED_PASSWORD: &str = "SCRAM-SHA-256$1:amFuZ2F0ZS10ZXN0$\
    TEH5VJ5wwj3MCiIgaINMDmzxgx52jA9tEExOh+jRntU=:ZooqtTt84CJvyEL2U91EYNzBLA9Kpzg8SPe2dkvVlRU=";

/// Each folder and file that `initdb` makes, with each file's content.
type Files = Vec<(PathBuf, Option<Vec<u8>>)>;

/// `initdb` takes most of a start's time, so a process runs it once.
async fn empty_database() -> &'static Files {
    static FILES: OnceCell<Files> = OnceCell::const_new();
    let make = async || {
        let folder = Unprivileged::new();
        folder.write("password", STORED_PASSWORD);
        let mut initdb = Command::from(folder.command(program("initdb")));
        initdb.args(["--pgdata=data", "--username=jangate", "--pwfile=password", "--no-sync"]);
        initdb.args(["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]);
        let (code, _, stderr) = outcome(&mut initdb).await;
        assert_eq!(code, 0, "{stderr}");
        let (mut files, mut unread) = (Files::new(), vec![folder.path().join("data")]);
        while let Some(path) = unread.pop() {
            let content = path.is_file().then(|| fs::read(&path).unwrap());
            unread.extend(fs::read_dir(&path).into_iter().flatten().map(|it| it.unwrap().path()));
            files.push((path.strip_prefix(folder.path()).unwrap().into(), content));
        }
        files
    };
    FILES.get_or_init(make).await
}

/// Stopped, with all its processes, when dropped.
pub struct Postgres {
    pub address: SocketAddr,
    postmaster: Option<Child>,
    folder: Unprivileged,
}

impl Postgres {
    /// The password of the user `jangate`.
    pub const PASSWORD: &str = "hunter2-of-postgres";

    pub async fn start() -> Self {
        Self::start_with("fsync = on").await
    }

    /// It loses nothing unless the machine crashes, and a busy disk cannot make it look unreachable.
    pub async fn start_unsynced() -> Self {
        Self::start_with("fsync = off").await
    }

    async fn start_with(setting: &str) -> Self {
        let (folder, address) = (Unprivileged::new(), free_address());
        for (path, content) in empty_database().await {
            match content {
                Some(bytes) => folder.write(path, bytes),
                None => folder.make_folder(path),
            }
        }
        folder.write("data/pg_hba.conf", "host all all 127.0.0.0/8 scram-sha-256\n");
        // The default search path has the user's name, and would hide a table named with no schema.
        let settings = format!(
            "listen_addresses = '{}'\nport = {}\nunix_socket_directories = ''\n\
             shared_buffers = 32MB\nsearch_path = public\n{setting}\n",
            address.ip(),
            address.port()
        );
        folder.write("data/postgresql.conf", settings);
        let mut postgres = Self { address, postmaster: None, folder };
        postgres.start_again().await;
        postgres
    }

    pub fn url(&self) -> String {
        Self::url_at(self.address)
    }

    /// The URL for a proxy or a pooler in front of it.
    pub fn url_at(address: SocketAddr) -> String {
        format!("postgres://jangate:{}@{address}/postgres", Self::PASSWORD)
    }

    /// The postmaster's process id.
    pub fn pid(&self) -> i32 {
        self.postmaster.as_ref().expect("Postgres is stopped").id() as i32
    }

    /// What `psql -At` prints, with `jangate` as the search path. An error fails the test.
    pub async fn sql(&self, sql: &str) -> String {
        let mut psql = Command::from(self.folder.command(program("psql")));
        psql.env("PGOPTIONS", "-c search_path=jangate").kill_on_drop(true);
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", sql, "-d", &self.url()]);
        let (code, stdout, stderr) = outcome(&mut psql).await;
        assert_eq!(code, 0, "{sql}: {stderr}");
        stdout.trim().into()
    }

    /// What the server has logged, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("log")).unwrap()).into()
    }

    /// Restarts it with TLS on, given a certificate and its key as PEM.
    pub async fn use_tls(&mut self, certificate: &str, key: &str) {
        self.folder.write("data/server.crt", certificate);
        self.folder.write("data/server.key", key);
        self.sql("ALTER SYSTEM SET ssl = on").await;
        self.stop().await;
        self.start_again().await;
    }

    /// A clean stop, which ends every connection and writes a checkpoint.
    pub async fn stop(&mut self) {
        self.end(Signal::INT).await;
    }

    /// An immediate stop: the next start recovers from the log, as after a crash.
    pub async fn crash(&mut self) {
        self.end(Signal::QUIT).await;
    }

    async fn end(&mut self, signal: Signal) {
        process::signal(self.pid(), signal);
        let postmaster = self.postmaster.as_mut().unwrap();
        eventually("Postgres to stop", || postmaster.try_wait().unwrap().is_some()).await;
        self.postmaster = None;
    }

    /// Starts it on the same data and address, and returns once it takes connections.
    pub async fn start_again(&mut self) {
        assert!(self.postmaster.is_none(), "Postgres is running");
        let log = self.folder.path().join("log");
        let log = File::options().create(true).append(true).open(log).unwrap();
        let mut command = self.folder.command(program("postgres"));
        command.args(["-D", "data"]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        self.postmaster = Some(command.spawn().unwrap());
        let (pid, status) = (self.pid(), self.folder.path().join("data/postmaster.pid"));
        eventually("Postgres", || {
            assert!(process::is_running(pid), "Postgres did not start:\n{}", self.log());
            let status = fs::read_to_string(&status).unwrap_or_default();
            status.starts_with(&format!("{pid}\n")) && status.trim_end().ends_with("ready")
        })
        .await;
    }
}

impl Drop for Postgres {
    /// Killing the postmaster would leave its children and its shared memory behind.
    fn drop(&mut self) {
        let Some(mut postmaster) = self.postmaster.take() else { return };
        let pid = Pid::from_child(&postmaster);
        // The test may have paused it.
        for signal in [Signal::QUIT, Signal::CONT] {
            let _ = kill_process(pid, signal);
        }
        let _ = postmaster.wait();
        if std::thread::panicking() {
            eprintln!("Postgres logged:\n{}", self.log());
        }
    }
}

/// In transaction mode. Killed when dropped.
pub struct PgBouncer {
    pub address: SocketAddr,
    process: tokio::process::Child,
    _folder: Unprivileged,
}

impl PgBouncer {
    pub async fn start(postgres: &Postgres) -> Self {
        let (folder, address) = (Unprivileged::new(), free_address());
        folder.write("users", format!("\"jangate\" \"{}\"\n", Postgres::PASSWORD));
        // Taking the server's connections in turn shows up a client that counts on keeping one.
        let settings = format!(
            "[databases]\npostgres = host={} port={}\n\
             [pgbouncer]\nlisten_addr = {}\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = scram-sha-256\nauth_file = users\n\
             pool_mode = transaction\nserver_round_robin = 1\n",
            postgres.address.ip(),
            postgres.address.port(),
            address.ip(),
            address.port()
        );
        folder.write("pgbouncer.ini", settings);
        let program = find_program("pgbouncer", [PathBuf::from("/usr/sbin")]);
        let mut command = Command::from(folder.command(program));
        let process = command.args(["-q", "pgbouncer.ini"]).kill_on_drop(true).spawn().unwrap();
        eventually("PgBouncer", || TcpStream::connect(address).is_ok()).await;
        Self { address, process, _folder: folder }
    }

    pub fn url(&self) -> String {
        Postgres::url_at(self.address)
    }

    pub fn pid(&self) -> i32 {
        self.process.id().unwrap() as i32
    }
}
