//! The certificates and the password are read afresh for each connection, so that they can be
//! rotated.

use std::cell::RefCell;
use std::path::Path;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};

use crate::config::{self, Login, Tls};

pub struct Credentials {
    tls: Option<Tls>,
    login: Option<Login>,
    /// These are the last files that fitted together. A rotation replaces the files one at a time,
    /// so those on disk may not.
    last_valid: RefCell<Option<Files>>,
}

/// This holds the contents of the certificate files.
#[derive(Clone, PartialEq)]
struct Files {
    ca: Option<Vec<u8>>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Credentials {
    pub fn new(etcd: &config::Etcd) -> Self {
        Self {
            tls: etcd.tls.clone(),
            login: etcd.login.clone(),
            last_valid: RefCell::new(None),
        }
    }

    /// Returns the files on disk if they fit together, or else the last that did.
    async fn files(&self, tls: &Tls) -> Result<Files, String> {
        let on_disk = async {
            let files = Files::read(tls)?;
            if self.last_valid.borrow().as_ref() != Some(&files) {
                // This checks the key against the certificate. It dials nothing until it is used.
                let options = ConnectOptions::new().with_tls(files.options());
                if let Err(error) = Client::connect(["https://localhost"], Some(options)).await {
                    let cause = super::status::describe(&error);
                    return Err(format!(
                        "the certificate files do not fit together: {cause}"
                    ));
                }
            }
            Ok(files)
        };
        match on_disk.await {
            Ok(files) => Ok(self.last_valid.borrow_mut().insert(files).clone()),
            Err(problem) => self.last_valid.borrow().clone().ok_or(problem),
        }
    }

    /// Returns the options with no login, and those with the login if the config has one.
    pub async fn options(&self) -> Result<(ConnectOptions, Option<ConnectOptions>), String> {
        let mut options = ConnectOptions::new();
        if let Some(tls) = &self.tls {
            options = options.with_tls(self.files(tls).await?.options());
        }
        let Some(login) = &self.login else {
            return Ok((options, None));
        };
        let file = &login.password_file;
        let text = String::from_utf8(read(file)?)
            .map_err(|_| format!("{} is not UTF-8 text", file.display()))?;
        let password = text
            .trim_start_matches('\u{feff}')
            .trim_end_matches(['\r', '\n']);
        let login = options.clone().with_user(&login.user, password);
        Ok((options, Some(login.with_auto_token_refresh(true))))
    }
}

impl Files {
    fn read(tls: &Tls) -> Result<Self, String> {
        let pair = |(certificate, key): &(_, _)| Ok::<_, String>((read(certificate)?, read(key)?));
        Ok(Self {
            ca: tls.ca_file.as_ref().map(read).transpose()?,
            identity: tls.identity.as_ref().map(pair).transpose()?,
        })
    }

    fn options(&self) -> TlsOptions {
        let options = match &self.ca {
            Some(ca) => TlsOptions::new().ca_certificate(Certificate::from_pem(ca)),
            None => TlsOptions::new().with_native_roots(),
        };
        match &self.identity {
            Some((certificate, key)) => options.identity(Identity::from_pem(certificate, key)),
            None => options,
        }
    }
}

fn read(path: &impl AsRef<Path>) -> Result<Vec<u8>, String> {
    let path = path.as_ref();
    std::fs::read(path).map_err(|error| {
        let hint = match error.kind() {
            std::io::ErrorKind::PermissionDenied => ", and the group holdfast must be able to",
            _ => "",
        };
        format!("cannot read {}{hint}: {error}", path.display())
    })
}
