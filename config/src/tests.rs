use std::fs;
use std::time::Duration;

use tempfile::TempDir;

use crate::*;

/// A folder that is both the home and the place of `jangate.toml`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    fn sources(&self, file: impl AsRef<[u8]>, env: &[(&str, &str)]) -> Sources {
        self.write("jangate.toml", file);
        let home = [("HOME", self.0.path().to_str().unwrap())];
        let env = home.into_iter().chain(env.iter().copied()).collect();
        Sources::new(Some(self.0.path().join("jangate.toml")), env)
    }

    fn load(&self, file: impl AsRef<[u8]>, env: &[(&str, &str)]) -> Result<Config, String> {
        resolve(&self.sources(file, env))
    }
}

fn resolve(sources: &Sources) -> Result<Config, String> {
    sources.load().and_then(|it| Config::resolve(it, &sources.env)).map_err(|it| it.to_string())
}

#[test]
fn flags_beat_the_environment_which_beats_the_file() {
    let folder = Folder::new();
    let env = [
        ("JANGATE_POOL__WARM", "8"),
        ("JANGATE_SERVER__LISTEN", "127.0.0.1:2"),
        ("JANGATE_TOKEN", "not a setting"),
    ];
    let sources = folder
        .sources("[pool]\nwarm = 1\nmax = 9\n[server]\nlisten = '127.0.0.1:1'", &env)
        .flag("--listen", "server.listen", Some("localhost:3"));
    let config = resolve(&sources).unwrap();
    assert_eq!((config.pool.warm, config.pool.max), (8, Some(9)));
    assert_eq!(config.server.listen.to_string(), "127.0.0.1:3");
    assert_eq!(config.server.users_dir, folder.0.path().join(".local/share/jangate/users"));
    assert!(config.server.ping_interval <= Duration::from_secs(25));
}

#[test]
fn variables_take_the_type_of_their_key() {
    let env = [
        ("JANGATE_SERVER__ALLOWED_ORIGINS", "https://A.example:443/, tauri://localhost"),
        ("JANGATE_PROVIDERS__P__BASE_URL", "http://127.0.0.1:1/v1/\n"),
        ("JANGATE_PROVIDERS__P__API_KEY", "12345"),
        ("JANGATE_PROFILES__DEFAULT__MODELS", r#"["p/*"]"#),
        ("JANGATE_LIMITS__IDLE_TIMEOUT", "0"),
        ("JANGATE_LIMITS__MAX_FRAME", "2MiB"),
    ];
    let config = Folder::new().load("", &env).unwrap();
    assert_eq!(config.server.allowed_origins, ["https://a.example", "tauri://localhost"]);
    assert_eq!((config.limits.idle_timeout, config.limits.max_frame), (None, 2 << 20));
    let provider = &config.profiles["default"].providers.by_name["p"];
    assert_eq!(provider.api_key.as_ref().unwrap().expose(), "12345");
    assert_eq!(provider.base_url.as_ref().unwrap().join("x").as_str(), "http://127.0.0.1:1/v1/x");
}

#[test]
fn files_are_read_as_people_save_them() {
    let text = "[providers.p]\r\nbase_url = 'http://h/v1/'\r\napi_key_file = 'key'\r\n\
                [profiles.default]\r\nmodel = 'p/m'\r\n";
    let with_bom = format!("\u{feff}{text}");
    let utf16: Vec<u8> = with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [text.as_bytes(), with_bom.as_bytes(), &utf16] {
        let config = Folder::new().write("key", "\u{feff}k-1\r\n").load(file, &[]).unwrap();
        let providers = &config.profiles["default"].providers;
        let Provider { base_url, api_key, .. } = &providers.by_name["p"];
        assert_eq!(providers.default_model(), Some("p/m"));
        assert_eq!(base_url.as_ref().unwrap().join("x").as_str(), "http://h/v1/x");
        assert_eq!(api_key.as_ref().unwrap().expose(), "k-1");
    }
}

#[test]
fn an_error_names_the_file_the_key_and_the_fix() {
    for (file, key, fix) in [
        ("[pool]\nwram = 1", "pool.wram: unknown key", "`warm`"),
        ("[pol]", "pol: unknown key", "`pool`"),
        ("[pool]\nmax = 0", "pool.max", "1 or more"),
        ("[limits]\nidle_timeout = 30", "limits.idle_timeout", "\"30s\""),
        ("[limits]\nturn_timeout = '9999999y'", "limits.turn_timeout", "365 days"),
        ("[limits]\nmax_frame = 'big'", "limits.max_frame", "\"16MiB\""),
        ("[server]\nlisten = '8787'", "server.listen", "127.0.0.1:8787"),
        ("[server]\nallowed_origins = ['*']", "server.allowed_origins", "https://app.example.com"),
        ("[server]\npublic_url = 'example.com'", "server.public_url", "https://"),
        ("[auth]\nlocal = false", "auth.local", "[[auth.issuers]]"),
        (
            "[[auth.issuers]]\nissuer = 'i'\naudience = 'a'\njwks_url = 'http://h'\nsecret_file = 's'",
            "auth.issuers[0]",
            "secret_file",
        ),
        ("[providers.p]", "providers.p.base_url", "http://"),
        ("[providers.p]\nbase_url = 'http://h'\napi_key_env = 'K'", "p.api_key_env", "export it"),
        ("[providers.p]\nbase_url = 'http://h'\nheaders = {'a b' = 'c'}", "p.headers", "letters"),
        ("[providers.p]\nbase_url = 'http://h'\napi_key = \"a\\nb\"", "providers.p", "one line"),
        ("[profiles.a]\ntrusted_toolsets = ['crm']", "a.trusted_toolsets", "add it there"),
        ("[pool]\nwarm = '4'", "pool.warm", "without quotes"),
        ("[profiles.a]\nmodel = 'x/y'", "profiles.a.model", "[providers.NAME]"),
        ("[profiles.a]\ncommand = ['jan']", "profiles.a.models", "models = [\"*\"]"),
        ("[profiles.a]\ndeny = ['bash']", "profiles.a.deny", "\"shell\""),
        ("[profiles.a]\nstorage = ' '", "profiles.a.storage", "without spaces"),
        ("[server]\nold_data_profile = 'hr'", "server.old_data_profile", "no such profile"),
        ("[profiles.a]\ncommand = []", "profiles.a.command", "name a program"),
        ("[profiles.a]\ncommand = ['jan']\nsandbox = 'landlock'", "a.sandbox", "\"bubblewrap\""),
    ] {
        let error = Folder::new().load(file, &[]).unwrap_err();
        // The key is on the last line, or is missing from the table that starts the file.
        let lines = [1, file.lines().count()].map(|line| format!("jangate.toml:{line}: "));
        assert!(lines.iter().any(|line| error.contains(line)), "{error:?} names another line");
        for part in [key, fix] {
            assert!(error.contains(part), "{part:?} is missing from {error:?}");
        }
    }
}

#[test]
fn errors_are_reported_together_and_name_variables() {
    let env = [("JANGATE_POOL__WARM", "many")];
    let error = Folder::new().load("[server]\nx = 1\n[limits]\ny = 1", &env).unwrap_err();
    assert_eq!(error.lines().count(), 3, "{error}");
    assert!(error.contains("JANGATE_POOL__WARM: pool.warm: "), "{error}");
}

#[test]
fn errors_never_repeat_a_key() {
    for line in [
        "headers = 'Bearer sk-99887766'",
        "[providers]\nq = 'sk-99887766'",
        "api_key = sk-99887766",
        "api_key = 99887766",
        "api_key_env = 'sk-99887766'",
    ] {
        let file = format!("[providers.p]\nbase_url = 'http://h'\n{line}");
        let error = Folder::new().load(file, &[]).unwrap_err();
        assert!(error.contains("jangate.toml") && !error.contains("99887766"), "{error}");
    }
}

#[test]
fn jans_providers_and_model_are_used_only_when_there_are_no_others() {
    let folder = Folder::new();
    folder.write(
        ".jan/config.toml",
        "sandbox = true\n[providers.b]\nbase_url = 'http://b'\nmodels = ['late']\n\
         [providers.a]\nbase_url = 'http://a'\nmodels = ['org/early']",
    );
    let config = folder.load("", &[]).unwrap();
    assert_eq!(config.profiles["default"].model.as_deref(), Some("a/org/early"));

    let config = folder.load("", &[("OPENAI_API_KEY", "k")]).unwrap();
    assert_eq!(config.profiles["default"].model.as_deref(), Some(DEMO_MODEL));

    let env = [("ANTHROPIC_API_KEY", "k"), ("OPENAI_BASE_URL", "http://o/v1")];
    let config = folder.load("[profiles.default]\nmodels = ['*']", &env).unwrap();
    let providers = &config.profiles["default"].providers.by_name;
    assert_eq!(providers.keys().collect::<Vec<_>>(), ["anthropic", "openai"]);
    assert_eq!(providers["anthropic"].api(), ApiType::Anthropic);
}

#[test]
fn responses_is_the_default_at_openais_own_address_and_only_for_the_embedded_runtime() {
    use ApiType::{Openai, OpenaiResponses};
    let table = |host: &str| format!("[providers.openai]\nbase_url = 'https://{host}/v1'\n");
    let (key, other_url) = (("OPENAI_API_KEY", "k"), ("OPENAI_BASE_URL", "http://o/v1"));
    let none = String::new;
    for (file, env, jans_file, api) in [
        (table("api.openai.com"), &[][..], none(), OpenaiResponses),
        (table("eu.api.openai.com"), &[], none(), OpenaiResponses),
        (table("api.openai.com") + "api_type = 'openai'", &[], none(), Openai),
        (table("api.openai.com.example.com"), &[], none(), Openai),
        (none(), &[key], none(), OpenaiResponses),
        (none(), &[key, other_url], none(), Openai),
        (none(), &[], "[providers.openai]\napi_key = 'k'".into(), OpenaiResponses),
        (none(), &[], "[providers.openai]\napi_type = 'openai'".into(), Openai),
    ] {
        let folder = Folder::new();
        folder.write(".jan/config.toml", &jans_file);
        let profiles = "[profiles.own]\nmodel = 'openai/m'\n\
                        [profiles.jan]\nmodel = 'openai/m'\ncommand = ['jan']";
        let config = folder.load(format!("{file}\n{profiles}"), env).unwrap();
        // Jan would follow our default too if it were written out, so only what was set is.
        let for_command = config.profiles["jan"].child_config(&broker(), &broker(), None);
        assert_eq!(
            for_command.contains("api_type"),
            (file.clone() + &jans_file).contains("api_type")
        );
        folder.write(
            ".jan/config.toml",
            config.profiles["own"].child_config(&broker(), &broker(), None),
        );
        let in_child = jan_file::import(folder.0.path()).unwrap().providers;
        assert_eq!(in_child.by_name["openai"].api(), api, "{file} {env:?} {jans_file}");
    }
}

#[test]
fn a_profile_gets_only_its_own_models_and_providers() {
    let file = "[providers.local]\nbase_url = 'http://l'\nmodels = ['small', 'big']\n\
                [providers.paid]\nbase_url = 'http://p'\napi_key = 'k'\n\
                [profiles.one]\nmodel = 'small'\n\
                [profiles.all]\nmodel = 'paid/x'\nmodels = ['local/*']";
    let config = Folder::new().load(file, &[]).unwrap();
    assert_eq!(config.profiles.keys().collect::<Vec<_>>(), ["all", "one"]);
    let allowed = |profile: &str| {
        ["small", "local/small", "big", "local/other", "paid/x", "paid/y", "demo/echo"]
            .into_iter()
            .filter(|model| config.profiles[profile].allows_model(model))
            .collect::<Vec<_>>()
    };
    assert_eq!(allowed("one"), ["small", "local/small"]);
    assert_eq!(allowed("all"), ["small", "local/small", "big", "local/other", "paid/x"]);
    assert_eq!(config.profiles["one"].providers.by_name.keys().collect::<Vec<_>>(), ["local"]);
}

#[test]
fn a_broken_provider_in_jans_file_matters_only_if_the_default_model_needs_it() {
    let providers = "[providers.a]\nbase_url = 'http://a'\n[providers.b]\nbase_url = ''";
    let load = |model: &str| {
        let jan = format!("default_model = '{model}'\n{providers}");
        Folder::new().write(".jan/config.toml", jan).load("", &[])
    };
    let config = load("a/m").unwrap();
    assert_eq!(config.profiles["default"].model.as_deref(), Some("a/m"));
    assert!(matches!(&*config.warnings, [only] if only.contains("providers.b.base_url")));
    assert!(load("b/m").unwrap_err().contains("providers.b.base_url"));
}

#[test]
fn a_child_is_told_the_step_limit() {
    for (file, steps) in [("", 500), ("limits.max_steps = 7", 7), ("limits.max_steps = 0", 0)] {
        let config = Folder::new().load(file, &[]).unwrap();
        let written = config.profiles["default"].child_config(&broker(), &broker(), None);
        assert!(written.contains(&format!("max_steps = {steps}\n")), "{written}");
    }
}

#[test]
fn a_child_is_kept_warm_by_default_only_for_an_mcp_server_on_stdio() {
    let stdio = "mcp.x.command = ['server']";
    for (keys, seconds) in [
        (String::new(), None),
        ("mcp.x.url = 'https://mcp.example.com'".into(), None),
        (stdio.into(), Some(300)),
        (format!("{stdio}\nkeep_warm = '0'"), None),
        (format!("{stdio}\nkeep_warm = 0"), None),
        ("keep_warm = '9s'".into(), Some(9)),
    ] {
        let file = format!("[profiles.default]\nbuiltins = true\n{keys}");
        let config = Folder::new().load(file, &[]).unwrap();
        assert_eq!(
            config.profiles["default"].keep_warm,
            seconds.map(Duration::from_secs),
            "{keys}"
        );
    }
}

#[test]
fn a_child_imports_what_its_profile_exports() {
    let file = "[providers.plain]\nbase_url = 'http://p'\n\
        [providers.tuned]\nbase_url = 'http://t'\napi_type = 'anthropic'\nmodels = ['m']\n\
        connect_timeout = '1500ms'\nstall_timeout = '1h'\nmax_retries = 0\nmax_tokens = 9\ncontext_window = 7\n\
        [models.'tuned/m*']\ntemperature = 1\nimages = false\ncache = '1h'\nextra.a.b = [1, 0.5]\n\
        [profiles.default]\nmodel = 'm'\nmodels = ['*']\nbuiltins = true\nshell_timeout = '3s'\n\
        mcp.git = { command = ['git-mcp'], wait = '5s' }";
    let config = Folder::new().load(file, &[]).unwrap();
    let profile = &config.profiles["default"];
    let exported = jan_file::export(&profile.providers, profile.agent.as_ref());
    assert!(
        exported.contains("[providers.plain]\nbase_url = \"http://p\"\nmodels = []\n\n"),
        "{exported}"
    );

    let home = Folder::new();
    let imported = jan_file::import(home.write(".jan/config.toml", exported).0.path()).unwrap();
    assert_eq!(format!("{:?}", imported.providers), format!("{:?}", profile.providers));
    assert_eq!(format!("{:?}", Some(&imported.agent)), format!("{:?}", profile.agent));
    assert_eq!(imported.providers.by_name["tuned"].connect_timeout, Duration::from_millis(1500));
    assert_eq!(imported.agent.mcp["git"].wait, Duration::from_secs(5));
    assert_eq!(imported.agent.sandbox, Some(true));
}

#[test]
fn each_unusable_provider_in_jans_file_is_named_without_its_key() {
    let folder = Folder::new();
    folder.write(
        ".jan/config.toml",
        "[providers]\nbare = 'sk-99887766'\nnowhere.base_url = 'sk-99887766'\n\
         odd = { base_url = 'http://o', api_type = 'cohere' }\n\
         good = { base_url = 'http://g', models = ['m'] }",
    );
    let warnings = folder.load("", &[]).unwrap().warnings.join("\n");
    let error = folder.load("profiles.default.model = 'odd/m'", &[]).unwrap_err();
    for told in [warnings, error] {
        for key in ["providers.bare: ", "providers.nowhere.base_url: ", "providers.odd.api_type: "]
        {
            assert!(told.contains(key) && !told.contains("99887766"), "{told}");
        }
    }
}

#[test]
fn jans_keys_serve_other_people_only_when_asked() {
    let folder = Folder::new();
    folder.write(".jan/config.toml", "[providers.a]\nbase_url = 'http://a'\nmodels = ['m']");
    let model = |file: &str| folder.load(file, &[]).map(|it| it.profiles["default"].model.clone());
    for own in ["", "server.listen = '[::1]:1'", "server.public_url = 'http://localhost:9'"] {
        assert_eq!(model(own), Ok(Some("a/m".into())));
    }
    for shared in [
        "server.listen = '0.0.0.0:1'",
        "server.public_url = 'https://agent.example.com'",
        "auth.issuers = [{ issuer = 'https://i', audience = 'a' }]",
    ] {
        for uses in ["", "profiles.default = { model = 'demo/echo', models = ['*'] }"] {
            let error = model(&format!("{shared}\n{uses}")).unwrap_err();
            assert!(error.contains("server.use_jan_providers: "), "{error}");
        }
        for (choice, chosen) in [
            ("server.use_jan_providers = true", "a/m"),
            ("server.use_jan_providers = false", DEMO_MODEL),
            ("profiles.default.model = 'demo/echo'", DEMO_MODEL),
        ] {
            assert_eq!(model(&format!("{shared}\n{choice}")), Ok(Some(chosen.into())));
        }
    }
}

#[test]
fn googles_variables_add_a_provider_and_displace_none() {
    let folder = Folder::new();
    let public =
        "[server]\npublic_url = 'https://a.example'\n[profiles.default]\nmodel = 'google/m'";
    let (gemini, google) = (("GEMINI_API_KEY", "first"), ("GOOGLE_API_KEY", "second"));
    for (env, key) in [(&[gemini, google][..], "first"), (&[google], "second")] {
        let config = folder.load(public, env).unwrap();
        let provider = &config.profiles["default"].providers.by_name["google"];
        assert_eq!(provider.api(), ApiType::Google);
        assert_eq!(provider.api_key.as_ref().unwrap().expose(), key);
    }

    for (listed, served_by) in [("early", "google"), ("google/m", "a")] {
        let table = format!("[providers.a]\nbase_url = 'http://a'\nmodels = ['{listed}']");
        folder.write(".jan/config.toml", table);
        let config = folder.load("[profiles.default]\nmodels = ['*']", &[google]).unwrap();
        let profile = &config.profiles["default"];
        assert_eq!(profile.model, Some(format!("a/{listed}")));
        assert_eq!(profile.providers.choose("google/m").unwrap().provider, served_by);
    }
}

#[test]
fn another_runtime_allows_only_the_models_that_are_listed() {
    for (models, allows, may_choose) in
        [("[]", false, true), ("['*']", true, true), ("['p/*']", true, false)]
    {
        let file = format!("[profiles.a]\ncommand = ['jan']\nmodels = {models}");
        let profile = &Folder::new().load(file, &[]).unwrap().profiles["a"];
        assert_eq!(profile.allows_model("p/m"), allows, "{models}");
        assert_eq!(profile.lets_the_runtime_choose(), may_choose, "{models}");
    }
}

#[test]
fn an_issuer_that_cannot_mean_what_it_says_is_refused() {
    let per_tenant = "issuer = 'https://i/{tenantid}'\njwks_url = 'https://k'\ntenant_claim = 't'";
    for (table, fix) in [
        ("issuer = 'b'\ngrants = ['*']", "\"tools:*\""),
        ("issuer = 'b'\ngrants = ['admin tools:*']", "\"tools:*\""),
        ("issuer = 'b'\ntenants = ['t']", "tenant_claim"),
        ("issuer = 'b'\nsame_as = 'a/'", "another table"),
        ("issuer = 'b'\nsame_as = 'b'", "another table"),
        ("issuer = 'b'\nsame_as = 'alias'", "the same as `a`"),
        ("issuer = 'b'\nsame_as = 'a'\ntenant_claim = 't'", "or neither"),
        ("issuer = 'https://i/{tenantid}'\ntenant_claim = 't'", "jwks_url"),
        (per_tenant, "tenants = [\"*\"]"),
        (&format!("{per_tenant}\ntenants = '*'\ngrants = ['admin']"), "your own tenant"),
    ] {
        let tables = ["issuer = 'a'", "issuer = 'alias'\nsame_as = 'a'", table];
        let file = tables.map(|it| format!("[[auth.issuers]]\naudience = 'x'\n{it}\n")).concat();
        let error = Folder::new().load(file, &[]).unwrap_err();
        assert!(error.contains("auth.issuers[2]: ") && error.contains(fix), "{error}");
    }
}

#[test]
fn a_file_that_is_not_text_is_refused() {
    for file in [&b"# caf\xe9"[..], b"\xff\xfe#\x00 "] {
        assert!(Folder::new().load(file, &[]).unwrap_err().contains("save it as UTF-8"));
    }
}

const TWO_PROVIDERS: &str = "providers.p = { base_url = 'http://p', max_tokens = 100, context_window = 900 }\n\
                             providers.q = { base_url = 'http://q' }";

#[test]
fn the_more_specific_table_wins_key_by_key() {
    let file = format!(
        "{TWO_PROVIDERS}\nprofiles.default.models = ['*']\n[models]\n\
         'p/m' = {{ temperature = 0.1, extra = {{ a = {{ x = 3 }}, list = [3] }} }}\n\
         'p/m*' = {{ temperature = 0.2, top_p = 0.2, max_tokens = 200 }}\n\
         'p/*' = {{ top_p = 0.3, images = false, extra = {{ a = {{ x = 1, y = 2 }}, list = [1, 2] }} }}\n\
         '*' = {{ images = true, reasoning_effort = 'low', extra.on = 2026-01-02 }}"
    );
    let providers = &Folder::new().load(file, &[]).unwrap().profiles["default"].providers;
    let extra = serde_json::json!({"on": "2026-01-02", "a": {"x": 3, "y": 2}, "list": [3]});
    let expected = ModelSettings {
        price: None,
        fallback: None,
        temperature: Some(0.1),
        top_p: Some(0.2),
        max_tokens: Some(200),
        reasoning_effort: Some(ReasoningEffort::Low),
        context_window: Some(900),
        images: Some(false),
        max_tools: None,
        cache: None,
        extra: serde_json::from_value(extra).unwrap(),
    };
    assert_eq!(providers.settings_of("p", "m"), expected);
    let of = |provider, model| {
        let it = providers.settings_of(provider, model);
        (it.temperature, it.max_tokens, it.takes_images())
    };
    assert_eq!(of("p", "mini"), (Some(0.2), Some(200), false));
    assert_eq!(of("p", "other"), (None, Some(100), false));
    assert_eq!(of("q", "m"), (None, None, true));
}

#[test]
fn a_bad_model_table_is_named_with_its_line_in_either_file() {
    for (name, line, key, fix) in [
        ("p/m-1.5", "temprature = 1", ".temprature: unknown key", "`temperature`"),
        ("p/m", "cost = { input = 1 }", ".cost: unknown key", "`extra`"),
        ("p/m", "price = { input = 1 }", ".price: missing", "`output`"),
        ("p/m", "fallback = ['p/*']", ".fallback: `p/*` is a pattern", "in full"),
        ("p/m", "temperature = 2.5", ".temperature", "0 to 2"),
        ("p/m", "temperature = nan", ".temperature", "0 to 2"),
        ("p/m", "top_p = '0.5'", ".top_p", "0 to 1, without quotes"),
        ("p/m", "max_tokens = 0", ".max_tokens", "from 1"),
        ("p/m", "context_window = -1", ".context_window", "from 1"),
        ("p/m", "context_window = 9\nmax_tokens = 9", ".max_tokens", "below context_window"),
        ("p/m", "reasoning_effort = 'huge'", ".reasoning_effort", "`xhigh`"),
        ("p/m", "images = 'no'", ".images", "boolean"),
        ("p/m", "extra = 'flex'", ".extra", "a table"),
        ("p/m", "extra = { a = [inf] }", ".extra", "finite"),
        ("r/m", "", ": no provider serves", "p or q"),
        ("m", "", ": no provider serves", "provider/model"),
        ("p/", "", ": no provider serves", "provider/model"),
        ("p/*-mini", "", ": * can only end", "local/*"),
        ("p/m ", "", ": remove the spaces", "name"),
    ] {
        let file = format!("{TWO_PROVIDERS}\n[models.'{name}']\n{line}");
        let home = Folder::new();
        let alone = jan_file::import(home.write(".jan/config.toml", &file).0.path());
        let place = format!(".toml:{}: models.{name}{key}", file.lines().count());
        for error in [Folder::new().load(&file, &[]).unwrap_err(), alone.unwrap_err().to_string()] {
            assert!(error.contains(&place) && error.contains(fix), "{error}");
        }
    }
}

#[test]
fn a_child_gets_only_the_model_tables_that_it_can_use() {
    let file = format!(
        "{TWO_PROVIDERS}\nmodels = {{ 'p/*' = {{ top_p = 1 }}, 'q/*' = {{ top_p = 1 }} }}\n\
         profiles.ours.model = 'p/m'\nprofiles.other = {{ model = 'p/m', command = ['jan'] }}"
    );
    let profiles = Folder::new().load(file, &[]).unwrap().profiles;
    let [ours, other] =
        ["ours", "other"].map(|name| profiles[name].child_config(&broker(), &broker(), None));
    assert!(ours.contains("[models.\"p/*\"]") && !ours.contains("q/*"), "{ours}");
    assert!(!other.contains("top_p") && other.contains("max_tokens = 100"), "{other}");
}

#[test]
fn jans_model_tables_come_with_its_providers_and_go_with_an_unusable_one() {
    let folder = Folder::new();
    folder.write(
        ".jan/config.toml",
        "providers = { a = { base_url = 'http://a', models = ['m'] }, b = { base_url = '' } }\n\
         models = { 'a/m' = { top_p = 0.5, temperature = 1 }, 'b/m' = { top_p = 1 } }",
    );
    let config = folder.load("models.'a/m'.temperature = 0", &[]).unwrap();
    let settings = config.profiles["default"].providers.settings_of("a", "m");
    assert_eq!((settings.temperature, settings.top_p), (Some(0.0), Some(0.5)));
}

fn broker() -> crate::BrokerAccess {
    let credential = crate::Secret::new("credential").unwrap();
    crate::BrokerAccess { address: ([127, 0, 0, 1], 7).into(), credential }
}
