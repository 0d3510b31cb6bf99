//! The access file: where a coordinator is, how to recognise it, and one role's token.

use std::{
    fmt, fs,
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tonic::{
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

/// The name in the coordinator's certificate. The access file pins the certificate itself, so
/// any address will do, an SSH tunnel's too.
pub const SERVER_NAME: &str = "fleetmark";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A coordinator that a whole fleet has dialled at once takes them in turn. Whoever gave up and
/// dialled again would only lengthen the queue.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const KEEPALIVE: Duration = Duration::from_secs(15);

/// Who a token lets in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Submits and reads runs.
    User,
    /// Joins and does jobs.
    Agent,
}

impl Role {
    /// This role's access file in a state folder.
    pub fn access_file(self, state: &Path) -> PathBuf {
        state.join(match self {
            Self::User => "user.access",
            Self::Agent => "agent.access",
        })
    }
}

/// The state folder that is used when none is named.
pub fn default_state_dir() -> Result<PathBuf, AccessError> {
    let base = dirs::state_dir().or_else(dirs::data_local_dir);
    Ok(base.ok_or(AccessError::NoHome)?.join("fleetmark"))
}

/// Replaces `path` in one step with a file that only its owner can read.
#[doc(hidden)]
pub fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Why a coordinator cannot be reached.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AccessError {
    #[error("there is no home folder to keep state in: pass --state or --access")]
    NoHome,
    #[error(
        "cannot read the access file {path} (`coordinator serve` writes it; name another with --access)"
    )]
    Read { path: PathBuf, source: io::Error },
    // The parser's own text would quote the line, which may hold the token.
    #[error("{path} is not an access file: {cause}")]
    Malformed { path: PathBuf, cause: String },
    #[error("the access file's token has characters that no token has: copy the file again")]
    Token,
    #[error("cannot reach the coordinator at {address}")]
    Connect {
        address: String,
        source: tonic::transport::Error,
    },
}

/// The contents of an access file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    /// `HOST:PORT`.
    pub address: String,
    /// The role's secret.
    pub token: String,
    /// The coordinator's certificate, in PEM.
    pub certificate: String,
}

/// A secure channel that presents a token with every call.
pub type Connection = InterceptedService<Channel, Token>;

/// Adds a token to each request.
#[derive(Clone)]
pub struct Token(AsciiMetadataValue);

impl Interceptor for Token {
    fn call(&mut self, mut request: tonic::Request<()>) -> tonic::Result<tonic::Request<()>> {
        request
            .metadata_mut()
            .insert("authorization", self.0.clone());
        Ok(request)
    }
}

impl Access {
    /// Reads `file`, or else the role's file in the default state folder.
    pub fn find(role: Role, file: Option<&Path>) -> Result<Self, AccessError> {
        let path = match file {
            Some(file) => file.to_owned(),
            None => role.access_file(&default_state_dir()?),
        };
        match fs::read_to_string(&path) {
            Ok(text) => toml::from_str(&text).map_err(|error| AccessError::Malformed {
                path,
                cause: error.message().to_owned(),
            }),
            Err(source) => Err(AccessError::Read { path, source }),
        }
    }

    #[doc(hidden)]
    pub fn save(&self, path: &Path) -> io::Result<()> {
        write_private(path, &toml::to_string(self).map_err(io::Error::other)?)
    }

    /// Opens a channel to the coordinator, trusting its certificate alone.
    pub async fn connect(&self) -> Result<Connection, AccessError> {
        let mut token = AsciiMetadataValue::try_from(format!("Bearer {}", self.token))
            .map_err(|_| AccessError::Token)?;
        token.set_sensitive(true);
        let channel = self.open().await.map_err(|source| AccessError::Connect {
            address: self.address.clone(),
            source,
        })?;
        Ok(InterceptedService::new(channel, Token(token)))
    }

    async fn open(&self) -> Result<Channel, tonic::transport::Error> {
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(&self.certificate))
            .domain_name(SERVER_NAME)
            .timeout(HANDSHAKE_TIMEOUT);
        Endpoint::from_shared(format!("https://{}", self.address))?
            .tls_config(tls)?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .connect()
            .await
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access")
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_saved_file_is_private_and_reads_back() {
        let dir = tempfile::tempdir().unwrap();
        let path = Role::User.access_file(dir.path());
        let access = Access {
            address: "head:7470".into(),
            token: "secret".into(),
            certificate: "line\nline\n".into(),
        };
        access.save(&path).unwrap();
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            0o600
        );
        let read = Access::find(Role::User, Some(&path)).unwrap();
        assert_eq!(
            (&read.token, &read.certificate),
            (&access.token, &access.certificate)
        );
        assert!(!format!("{read:?}").contains("secret"));
    }

    #[test]
    fn a_damaged_file_is_refused_without_showing_its_token() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "token = \"secret\naddress = 1").unwrap();
        let error = Access::find(Role::User, Some(file.path())).unwrap_err();
        assert!(error.to_string().contains("is not an access file"));
        assert!(!format!("{error:?}").contains("secret"));
    }
}
