//! Makes a CA, and certificates that carry roles.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use quorate_service::settings::read_text;
use quorate_service::transport::{Caller, Role};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    SanType,
};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const AUTHORITY_DAYS: u32 = 3650;

#[derive(clap::Args)]
pub struct CertificateArgs {
    /// Where to write them. A CA that this command made there earlier is used again
    #[arg(long, value_name = "DIR")]
    out_dir: PathBuf,
    /// A coordinator's host names and addresses, joined by commas (repeatable)
    #[arg(long, value_name = "HOSTS", value_parser = hosts)]
    for_coordinator: Vec<String>,
    /// An agent's host names and addresses, joined by commas (repeatable)
    #[arg(long, value_name = "HOSTS", value_parser = hosts)]
    for_agent: Vec<String>,
    /// A person or program that may start and stop runs (repeatable)
    #[arg(long, value_name = "NAME", value_parser = name)]
    for_operator: Vec<String>,
    /// A person or program that may only read (repeatable)
    #[arg(long, value_name = "NAME", value_parser = name)]
    for_viewer: Vec<String>,
    /// How long the certificates last
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u32).range(1..=i64::from(AUTHORITY_DAYS)))]
    days: u32,
}

/// Names become part of a URI and of a file name.
fn name(text: &str) -> Result<String, &'static str> {
    let allowed = |character: char| character.is_ascii_alphanumeric() || "._-@:".contains(character);
    match (1..=200).contains(&text.len()) && text.chars().all(allowed) {
        true => Ok(text.to_owned()),
        false => Err("use up to 200 letters, digits and . _ - @ :"),
    }
}

fn hosts(text: &str) -> Result<String, &'static str> {
    let names = text.split(',').map(|host| name(host.trim().trim_start_matches("*.")).map(|_| host.trim()));
    Ok(names.collect::<Result<Vec<_>, _>>()?.join(","))
}

/// Returns the files that it wrote. It replaces none.
pub fn write(args: &CertificateArgs) -> anyhow::Result<Vec<String>> {
    let mut pairs = Vec::new();
    let issuer = authority(args, &mut pairs)?;
    for (role, holders) in [
        (Role::Coordinator, &args.for_coordinator),
        (Role::Agent, &args.for_agent),
        (Role::Operator, &args.for_operator),
        (Role::Viewer, &args.for_viewer),
    ] {
        for holder in holders {
            pairs.push(issue(role, holder, args.days, &issuer)?);
        }
    }
    ensure!(pairs.iter().any(|pair| pair.stem != "ca"), "say whom to certify, with --for-agent and its like");

    let files = pairs.iter().flat_map(|Pair { stem, certificate, key }| {
        let path = |suffix: &str| args.out_dir.join(format!("{stem}{suffix}.pem"));
        [(path(""), certificate, 0o644), (path("-key"), key, 0o600)]
    });
    if let Some((taken, ..)) = files.clone().find(|(path, ..)| path.exists()) {
        anyhow::bail!("{} exists: remove it to make it again", taken.display());
    }
    fs::create_dir_all(&args.out_dir).with_context(|| format!("cannot create {}", args.out_dir.display()))?;
    files
        .map(|(path, pem, mode)| {
            let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&path);
            let written = file.and_then(|mut file| file.write_all(pem.as_bytes()));
            written.with_context(|| format!("cannot write {}", path.display()))?;
            Ok(path.display().to_string())
        })
        .collect()
}

struct Pair {
    stem: String,
    certificate: String,
    key: String,
}

/// The directory's CA, or a new one, which is then added to `pairs`.
fn authority(args: &CertificateArgs, pairs: &mut Vec<Pair>) -> anyhow::Result<Issuer<'static, KeyPair>> {
    let mut params = parameters("Quorate CA", Vec::new(), AUTHORITY_DAYS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let key_file = args.out_dir.join("ca-key.pem");
    if key_file.exists() {
        let key = KeyPair::from_pem(&read_text(&key_file)?);
        return Ok(Issuer::new(params, key.with_context(|| format!("{} holds no key", key_file.display()))?));
    }
    let key = KeyPair::generate()?;
    pairs.push(Pair { stem: "ca".into(), certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() });
    Ok(Issuer::new(params, key))
}

fn issue(role: Role, holder: &str, days: u32, issuer: &Issuer<KeyPair>) -> anyhow::Result<Pair> {
    let name = holder.split(',').next().unwrap_or(holder).trim_start_matches("*.");
    let serves = matches!(role, Role::Coordinator | Role::Agent);
    let hosts = holder.split(',').filter(|_| serves).map(str::to_owned).collect();
    let mut params = parameters(&format!("Quorate {}", role.name()), hosts, days)?;
    params.subject_alt_names.push(SanType::URI(Caller { name: name.to_owned(), role }.uri().try_into()?));
    params.use_authority_key_identifier_extension = true;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.extended_key_usages.extend(serves.then_some(ExtendedKeyUsagePurpose::ServerAuth));
    let key = KeyPair::generate()?;
    let certificate = params.signed_by(&key, issuer)?.pem();
    Ok(Pair { stem: format!("{}-{name}", role.name()), certificate, key: key.serialize_pem() })
}

fn parameters(common_name: &str, hosts: Vec<String>, days: u32) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::now().duration_since(UNIX_EPOCH)?;
    // A day early, for clocks that lag.
    params.not_before = now - DAY;
    params.not_after = now + DAY * days;
    Ok(params)
}
