//! This module turns the client's errors into [`Error`]s. No other module matches on the text of
//! one.
//!
//! etcd gives one gRPC code to many errors, so its own client tells them apart by their messages.
//! This module does the same wherever the code is not enough.

use tonic::Code;

use super::Error;

pub fn classify(error: &etcd_client::Error) -> Error {
    let failed = || format!("failed: {}", describe(error));
    let status = match error {
        etcd_client::Error::GRpcStatus(status) => status,
        // The client makes this error itself, from a keep-alive's reply, so it has no code.
        etcd_client::Error::LeaseKeepAliveError(text) if text == "lease not found" => {
            return Error::LeaseGone;
        }
        _ => return Error::Unavailable(failed()),
    };
    let says = |words| status.message().contains(words);
    match status.code() {
        Code::NotFound => Error::LeaseGone,
        // Some of etcd's services give a denial no code, and a proxy's HTTP 403 gets the same code
        // although another endpoint may serve.
        Code::PermissionDenied | Code::Unknown if says("permission denied") => Error::Denied,
        // "Too many requests" has this code too.
        Code::ResourceExhausted if says("space exceeded") => Error::NoSpace,
        // The code depends on etcd's release, and many other errors have each.
        Code::Unavailable | Code::FailedPrecondition if says("not supported for learner") => {
            Error::Learner(failed())
        }
        _ => Error::Unavailable(failed()),
    }
}

/// Returns whether a login failed in the way that it does while etcd has no authentication.
pub fn is_auth_disabled(error: &etcd_client::Error) -> bool {
    matches!(error, etcd_client::Error::GRpcStatus(it) if it.code() == Code::FailedPrecondition)
}

/// Returns whether the text of a failure says that the server closed the connection.
///
/// A hang-up has no code: the socket, TLS, HTTP/2 or gRPC reports it, whichever notices first. The
/// answer only adds a hint to a message.
pub fn is_hang_up(text: &str) -> bool {
    let text = text.to_lowercase();
    let signs = ["broken pipe", "reset", "closed", "cancel"];
    signs.iter().any(|sign| text.contains(sign))
}

/// Returns the innermost cause, as the layers around it only say that there was one.
pub fn describe(error: &etcd_client::Error) -> String {
    let (outermost, summary): (&dyn std::error::Error, _) = match error {
        etcd_client::Error::GRpcStatus(status) => (status, status.message().to_owned()),
        etcd_client::Error::TransportError(error) => (error, error.to_string()),
        other => (other, other.to_string()),
    };
    let causes = std::iter::successors(outermost.source(), |cause| cause.source());
    causes.last().map_or(summary, ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(code: Code, message: &str) -> Error {
        classify(&tonic::Status::new(code, message).into())
    }

    #[test]
    fn errors_that_share_a_code_are_told_apart() {
        let full = "etcdserver: mvcc: database space exceeded";
        assert!(matches!(of(Code::ResourceExhausted, full), Error::NoSpace));
        for (code, message) in [
            (Code::ResourceExhausted, "etcdserver: too many requests"),
            (Code::Unavailable, "etcdserver: no leader"),
            (Code::PermissionDenied, "mapped from HTTP status code 403"),
        ] {
            let error = of(code, message);
            assert!(matches!(error, Error::Unavailable(_)), "{error:?}");
        }
    }

    #[test]
    fn an_error_is_known_under_each_code_that_etcd_gives_it() {
        for code in [Code::Unavailable, Code::FailedPrecondition] {
            let error = of(code, "etcdserver: rpc not supported for learner");
            assert!(matches!(error, Error::Learner(_)), "{error:?}");
        }
        for (code, message) in [
            (Code::PermissionDenied, "etcdserver: permission denied"),
            (Code::Unknown, "auth: permission denied"),
        ] {
            assert!(matches!(of(code, message), Error::Denied));
        }
    }
}
