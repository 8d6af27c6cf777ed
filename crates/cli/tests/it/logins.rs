//! TLS, the first admin, passwords and users.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use kurrentdb::operations::{self, OperationalOptions};
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::rust_client::{block_on, settings_as};
use crate::server::{ADMIN_PASSWORD, Server, annals, assert_says, basic, each, failure};

fn status_as(server: &Server, login: &str, password: &str) -> u16 {
    server.send("GET", "/info", &[("authorization", &basic(login, password))], "").status
}

#[test]
fn a_generated_password_is_shown_once_and_the_certificate_is_kept() {
    let folder = TempDir::new().unwrap();
    let serve = |arguments: &[&str]| {
        let mut command = annals();
        command.current_dir(&folder).args(["serve", "--listen", "0", "--tls"]).args(arguments);
        command
    };
    let printed = || {
        let mut child = serve(&["--tls-name", "events.example.test"]).stdout(Stdio::piped()).spawn().unwrap();
        let (mut out, mut printed) = (child.stdout.take().unwrap(), vec![0]);
        out.read_exact(&mut printed).unwrap();
        rustix::process::kill_process(rustix::process::Pid::from_child(&child), Signal::TERM).unwrap();
        out.read_to_end(&mut printed).unwrap();
        assert!(child.wait().unwrap().success());
        String::from_utf8(printed).unwrap()
    };
    assert_says(
        &failure(serve(&["--memory"]).env("ANNALS_ADMIN_PASSWORD", "short")),
        &["ANNALS_ADMIN_PASSWORD", "8 to 1024"],
    );
    let first = printed();
    assert_says(&first, &["https://", "cert.pem", "password of the user admin"]);
    let tls = folder.path().join("annals-data/tls");
    let certificate = std::fs::read(tls.join("cert.pem")).unwrap();
    assert_eq!(tls.join("key.pem").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!printed().contains("password"));
    assert_says(&failure(&mut serve(&["--tls-name", "other.example.test"])), &["not for other.example.test"]);
    assert_says(&failure(&mut serve(&["--insecure"])), &["on and off"]);
    assert_eq!(std::fs::read(tls.join("cert.pem")).unwrap(), certificate);

    // The variable sets only the first password.
    let mut server = Server::start_in(folder, &[]);
    server.restart_secure();
    let password = first.split_whitespace().last().unwrap();
    assert_eq!(
        [password, ADMIN_PASSWORD, "changeit"].map(|password| status_as(&server, "admin", password)),
        [200, 401, 401]
    );
}

#[test]
fn certificate_files_are_checked_and_read_again_on_sighup() {
    let folder = TempDir::new().unwrap();
    let issue = |name: &str| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        for (file, pem) in [("cert", made.cert.pem()), ("key", made.signing_key.serialize_pem())] {
            std::fs::write(folder.path().join(format!("{name}-{file}.pem")), pem).unwrap();
        }
    };
    ["served", "new"].into_iter().for_each(issue);
    let refused = |arguments: &[&str]| {
        failure(annals().current_dir(&folder).args(["serve", "--memory", "--listen", "0"]).args(arguments))
    };
    assert_says(&refused(&["--tls-cert", "new-cert.pem"]), &["--tls-key"]);
    assert_says(
        &refused(&["--tls-cert", "new-cert.pem", "--tls-key", "served-key.pem"]),
        &["served-key.pem", "not a usable key"],
    );
    assert_says(
        &refused(&["--tls-cert", "new-key.pem", "--tls-key", "new-key.pem"]),
        &["no PEM certificate"],
    );

    let files = [
        ("ANNALS_TLS_CERT", "served-cert.pem"),
        ("ANNALS_TLS_KEY", "served-key.pem"),
        ("ANNALS_ADMIN_PASSWORD", ADMIN_PASSWORD),
    ];
    let server = Server::start_in(folder, &files);
    server.run(&["read", "--ca-file", "served-cert.pem"]);
    assert_says(&server.fail(&["read", "--ca-file", "new-cert.pem"]), &["certificate", "--ca-file"]);
    assert_says(&server.fail(&["read", "--url", &server.address]), &["https://"]);
    for file in ["cert.pem", "key.pem"] {
        let at = |name: &str| server.folder.path().join(format!("{name}-{file}"));
        std::fs::copy(at("new"), at("served")).unwrap();
    }
    server.signal(Signal::HUP);
    server.eventually(|| {
        server
            .command(&["read", "--ca-file", "new-cert.pem"])
            .output()
            .unwrap()
            .status
            .success()
            .then_some(())
    });
}

#[test]
fn failed_logins_are_throttled_for_that_login_alone_and_even_the_right_password_then_waits() {
    let server = Server::start_secure();
    server.add_user("ola", &[]);
    assert_eq!(status_as(&server, "ola", "ola-password"), 200);
    let wrong =
        |login: &str| server.send("GET", "/info", &[("authorization", &basic(login, "wrong-password"))], "");
    assert_eq!(wrong("ola").text(), wrong("no-such-user").text());
    let statuses: Vec<_> = (0..4).map(|_| wrong("ola").status).collect();
    assert_eq!(statuses, [401; 4]);
    // The wait grows with each further failure, so on a slow machine too it soon outlasts a request.
    let refused = server.eventually(|| {
        wrong("ola");
        Some(server.send("GET", "/info", &[("authorization", &basic("ola", "ola-password"))], ""))
            .filter(|answer| answer.status != 200)
    });
    refused.problem(429, &["too many logins"]);
    assert!(refused.header("retry-after").parse::<u32>().unwrap() >= 1);
    assert_eq!(status_as(&server, "admin", ADMIN_PASSWORD), 200);
    server.eventually(|| (status_as(&server, "ola", "ola-password") == 200).then_some(()));
}

#[test]
fn many_first_logins_at_once_are_all_let_in() {
    let mut server = Server::start_secure();
    server.restart_secure();
    std::thread::scope(|threads| {
        (0..32).for_each(|_| {
            drop(threads.spawn(|| assert_eq!(status_as(&server, "admin", ADMIN_PASSWORD), 200)))
        });
    });
}

#[test]
fn the_command_line_manages_users_and_recovers_a_lost_admin_password() {
    let mut server = Server::start_secure();
    let with_password = |server: &Server, arguments: &[&str], password: &str| {
        server.write_file("password", format!("{password}\r\n"));
        let mut command = server.command(arguments);
        command.stdin(std::fs::File::open(server.folder.path().join("password")).unwrap());
        command
    };
    let succeeds = |command: &mut std::process::Command| assert!(command.output().unwrap().status.success());
    succeeds(&mut with_password(
        &server,
        &["user", "create", "øla", "--role", "$ops", "--full-name", "Ø"],
        "pæss: word",
    ));
    assert_eq!(status_as(&server, "øla", "pæss: word"), 200);
    assert_eq!(each(&server.run_json(&["user"]), "roles"), json!([["$admins"], ["$ops"]]));
    for (arguments, password, words) in [
        (&["user", "create", "øla"][..], "long-enough", "exists already"),
        (&["user", "create", "a:b"], "long-enough", "colon"),
        (&["user", "create", "kari"], "short", "8 to 1024"),
        (&["user", "create", "kari", "--role", "$admin"], "long-enough", "not a built-in role"),
        (&["user", "update", "admin", "--no-roles"], "", "last admin"),
        (&["user", "disable", "admin"], "", "last admin"),
        (&["user", "delete", "admin", "--yes"], "", "last admin"),
        (&["user", "delete", "øla"], "", "--yes"),
    ] {
        assert_says(&failure(&mut with_password(&server, arguments, password)), &[words]);
    }
    succeeds(
        with_password(&server, &["user", "password", "--user", "øla"], "second-password")
            .env("ANNALS_PASSWORD", "pæss: word"),
    );
    assert_eq!(
        ["pæss: word", "second-password"].map(|password| status_as(&server, "øla", password)),
        [401, 200]
    );

    assert_says(&failure(server.command(&["read"]).env_remove("ANNALS_USER")), &["needs a login", "--user"]);
    let token =
        server.run_json(&["token", "create", "t", "--allow", "read", "--expires-in", "90d"]).remove(0);
    succeeds(
        server
            .command(&["read"])
            .env_remove("ANNALS_USER")
            .env("ANNALS_TOKEN", token["token"].as_str().unwrap()),
    );
    let url = format!(
        "kurrentdb://%C3%B8la:second-password@{}?tlsCaFile={}",
        server.address,
        server.certificate().display()
    );
    succeeds(annals().args(["consumers", "--url", &url]));

    assert!(server.restart(&[]));
    succeeds(&mut with_password(&server, &["user", "password", "admin"], "recovered-password"));
    server.restart_secure();
    assert_eq!(status_as(&server, "admin", "recovered-password"), 200);
}

#[test]
fn the_rust_client_manages_users_and_the_server() {
    let mut server = Server::start_secure();
    block_on(async {
        let (admin, options) = (
            operations::Client::new(settings_as(&server, "admin", ADMIN_PASSWORD)).unwrap(),
            OperationalOptions::default(),
        );
        admin.create_user("ola", "first-password", "Ola", vec!["finance".into()], &options).await.unwrap();
        assert!(admin.create_user("ola", "first-password", "Ola", vec![], &options).await.is_err());
        admin.update_user("ola", "ignored-password", "Ola N", vec!["$ops".into()], &options).await.unwrap();
        let ola = operations::Client::new(settings_as(&server, "ola", "first-password")).unwrap();
        let details = ola.user_details("ola", &options).await.unwrap().next().await.unwrap().unwrap();
        assert_eq!(
            (&*details.full_name, &details.groups[..], details.disabled),
            ("Ola N", &["$ops".to_owned()][..], false)
        );
        assert!(
            ola.change_user_password("ola", "wrong-password", "second-password", &options).await.is_err()
        );
        ola.change_user_password("ola", "first-password", "second-password", &options).await.unwrap();
        admin.disable_user("ola", &options).await.unwrap();
        assert_eq!(status_as(&server, "ola", "second-password"), 401);
        admin.enable_user("ola", &options).await.unwrap();
        assert_eq!(status_as(&server, "ola", "second-password"), 200);
        admin.reset_user_password("ola", "third-password", &options).await.unwrap();
        assert_eq!(status_as(&server, "ola", "third-password"), 200);
        admin.delete_user("ola", &options).await.unwrap();
        assert!(matches!(admin.enable_user("ola", &options).await, Err(kurrentdb::Error::ResourceNotFound)));

        let statistics = admin.stats(&Default::default()).await.unwrap().next().await.unwrap().0;
        assert_eq!(
            (&statistics["proc-id"], &statistics["annals_events_total"]),
            (&server.child.id().to_string(), &server.head().to_string())
        );
        admin.shutdown(&options).await.unwrap();
    });
    assert!(server.child.wait().unwrap().success());
}
