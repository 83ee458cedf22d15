//! The control API, through curl, held against its OpenAPI file.

use std::process::Command;

use serde_json::{Value, json};

use crate::agent::{AGENT, Agent};
use crate::input::{Device, INPUT};
use crate::remote::SERVE;
use crate::rfb::Viewer;
use crate::support::{Backend, Picture, stdout};
use crate::vmm::command::update_cursor;
use crate::vmm::{Flavour, Vm};

/// The status code and the body. `{"@": NAME}` sends a file.
fn curl(backend: &Backend, method: &str, path: &str, body: &Value) -> (String, Vec<u8>) {
    let mut curl = Command::new("curl");
    curl.current_dir(backend.path("")).args([
        "-s",
        "-w",
        "%{stderr}%{http_code}",
        "--unix-socket",
        "control.sock",
    ]);
    curl.args(["-X", &method.to_uppercase(), &format!("http://localhost{path}")]);
    if let Some(file) = body["@"].as_str() {
        curl.args(["--data-binary", &format!("@{file}")]);
    } else if !body.is_null() {
        curl.args(["-d", &body.to_string()]);
    }
    let output = curl.output().unwrap();
    (String::from_utf8(output.stderr).unwrap(), output.stdout)
}

/// Asserts that `value` has exactly the fields and types of `schema`.
fn check_schema(file: &Value, schema: &Value, value: &Value) {
    if let Some(target) = schema["$ref"].as_str() {
        return check_schema(file, file.pointer(&target[1..]).unwrap(), value);
    } else if let Some(choices) = schema["oneOf"].as_array() {
        return check_schema(file, &choices[usize::from(value.is_null())], value);
    }
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) => {
            if number.is_f64() {
                "number"
            } else {
                "integer"
            }
        }
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    assert!(schema["type"].to_string().contains(kind), "{value} is not of {schema}");
    if let (Some(fields), Some(described)) = (value.as_object(), schema["properties"].as_object()) {
        assert_eq!(fields.keys().collect::<Vec<_>>(), described.keys().collect::<Vec<_>>());
        fields.iter().for_each(|(name, field)| check_schema(file, &described[name], field));
    }
    value
        .as_array()
        .into_iter()
        .flatten()
        .for_each(|item| check_schema(file, &schema["items"], item));
}

#[test]
fn every_operation_works_as_the_openapi_file_says() {
    let backend = Backend::start(&format!("{SERVE} {INPUT} {AGENT}"));
    Agent::connect(&backend).agree_to_all();
    let mut vm = Vm::connect(&backend, Flavour::CloudHypervisor);
    vm.show(0, 1, &Picture::pattern(100, 80, 1));
    vm.create(2, &Picture::cursor());
    vm.cursor(update_cursor(0, 1, 2, 2, 3, 4));
    let (_devices, _viewer) =
        (Device::all(&backend).map(Device::with_room), Viewer::connect(&backend, &[]));
    let part = Picture::pattern(100, 80, 1).crop([20, 20, 16, 16]);
    std::fs::write(backend.path("part.png"), part.to_png()).unwrap();
    let part = json!({ "@": "part.png" });
    let file: Value =
        serde_json::from_slice(&curl(&backend, "get", "/v1/openapi.json", &Value::Null).1).unwrap();
    for (path, operations) in file["paths"].as_object().unwrap() {
        let path = path.replace("{head}", "0").replace("{id}", "999");
        for method in ["get", "put", "post", "delete", "patch"] {
            let operation = &operations[method];
            let parameters = operation["parameters"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|parameter| parameter["in"] == "query");
            let query: Vec<_> = parameters
                .map(|parameter| {
                    format!("{}={}", parameter["name"], parameter["example"]).replace('"', "")
                })
                .collect();
            let example = match path.ends_with("/find") {
                true => &part,
                false => &operation["requestBody"]["content"]["application/json"]["example"],
            };
            let (code, body) =
                curl(&backend, method, &format!("{path}?{}", query.join("&")), example);
            let response = match &operation["responses"][&code] {
                Value::Null => {
                    assert_eq!(
                        code,
                        if operation.is_null() {
                            "405"
                        } else if path.ends_with("999") {
                            "404"
                        } else {
                            "a documented code"
                        },
                        "{method} {path}"
                    );
                    &file["components"]["responses"]["error"]
                }
                response => response,
            };
            if let Some(schema) = response["content"]["application/json"].get("schema") {
                check_schema(&file, schema, &serde_json::from_slice(&body).unwrap());
            }
        }
    }
}

#[test]
fn bad_requests_get_a_code_and_a_sentence() {
    let backend = Backend::start("--renderer 2d");
    for (method, path, body, expected) in [
        ("get", "/v1/heads/0/screenshot", Value::Null, "409"),
        ("get", "/v1/heads/1/screenshot", Value::Null, "404"),
        ("get", "/v1/heads/x/screenshot", Value::Null, "400"),
        ("get", "/v1/heads/0/screenshot?cursor=maybe", Value::Null, "400"),
        ("get", "/v1/heads/0/screenshot?path=/tmp/x.png", Value::Null, "400"),
        ("get", "/", Value::Null, "404"),
        ("post", "/v1/heads/0/wait?until=stable", Value::Null, "400"),
        ("post", "/v1/heads/0/wait?until=change&timeout=NaN", Value::Null, "400"),
        ("post", "/v1/heads/0/wait?until=change&timeout=1e18", Value::Null, "400"),
        ("post", "/v1/heads/0/wait?until=change&region=0,0,0,0", Value::Null, "400"),
        ("post", "/v1/heads/0/recordings?format=frames&size=99999x99999", Value::Null, "400"),
        ("delete", "/v1/recordings/x", Value::Null, "400"),
        ("post", "/v1/heads/0/find", json!("no picture"), "400"),
        ("post", "/v1/heads/0/move", json!({ "x": -1, "y": 0 }), "422"),
        ("post", "/v1/heads/0/move", json!({ "x": 1, "y": 1 }), "409"),
        ("post", "/v1/heads/0/scroll", json!({ "direction": "in" }), "422"),
        ("post", "/v1/heads/0/plug?size=1x1", Value::Null, "400"),
        ("post", "/v1/heads/0/unplug", Value::Null, "409"),
        ("post", "/v1/hold", json!({ "buttons": ["wheel-up"] }), "422"),
        ("post", "/v1/hold", json!({ "keys": ["nokey"] }), "400"),
        ("post", "/v1/keys", Value::Null, "400"),
        ("post", "/v1/keys", json!({ "key": "a" }), "422"),
        ("post", "/v1/text", json!({ "text": "a", "delay": -1 }), "400"),
        ("post", "/v1/text", json!({ "text": "a" }), "409"),
        ("post", "/v1/power", json!({ "action": "off" }), "422"),
        ("get", "/v1/clipboard?type=html", Value::Null, "400"),
        ("put", "/v1/clipboard", json!("a"), "409"),
        ("post", "/v1/files", Value::Null, "400"),
        ("post", "/v1/files?name=../a", Value::Null, "400"),
        ("post", "/v1/files?name=..", Value::Null, "400"),
        ("post", "/v1/files?name=a%00", Value::Null, "400"),
    ] {
        let (code, answer) = curl(&backend, method, path, &body);
        assert_eq!(code, expected, "{path} {body}");
        assert!(serde_json::from_slice::<Value>(&answer).unwrap()["error"].is_string());
    }
}

#[test]
fn metrics_follow_the_status() {
    let (backend, mut vm) = Vm::start(SERVE);
    vm.show(0, 1, &Picture::pattern(100, 80, 1));
    let mut viewer = Viewer::connect(&backend, &[]);
    viewer.wait_for(&Picture::pattern(100, 80, 1));
    let metrics = String::from_utf8(curl(&backend, "get", "/metrics", &Value::Null).1).unwrap();
    let bytes = format!(
        "viewer_bytes_total{{viewer=\"1\",head=\"0\"}} {}\n",
        backend.figure("/viewers/0/bytes")
    );
    for line in [
        "commands_total 5\n",
        "errors_total 0\n",
        "memory_bytes 65536\n",
        "frames_total{head=\"0\"} 1\n",
        &bytes,
        "viewer_delay_seconds{",
    ] {
        assert!(metrics.contains(&format!("\nvirtgpud_{line}")), "{line} is not in:\n{metrics}");
    }
    assert!(stdout(backend.run(&["status"])).contains("viewer 1 "));
}
