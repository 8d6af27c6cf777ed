use std::io::{Cursor, Read, Write};

use rust_xlsxwriter::{Format, Formula, Workbook, Worksheet};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::support::{Sample, assert_mentions, file};

fn bytes(sheets: impl IntoIterator<Item = Worksheet>) -> Vec<u8> {
    let mut workbook = Workbook::new();
    sheets.into_iter().for_each(|sheet| workbook.push_worksheet(sheet));
    workbook.save_to_buffer().unwrap()
}

fn xlsx(sheets: impl IntoIterator<Item = Worksheet>) -> Sample {
    file("sample.xlsx", bytes(sheets))
}

/// A sheet of text cells, given as lines of comma-separated values.
fn sheet(name: &str, text: &str) -> Worksheet {
    let mut sheet = Worksheet::new();
    sheet.set_name(name).unwrap().write_row_matrix(0, 0, text.lines().map(|line| line.split(','))).unwrap();
    sheet
}

fn dates(format: &str, serials: &[f64]) -> Worksheet {
    let (mut sheet, format) = (sheet("Dates", "at"), Format::new().set_num_format(format));
    for (row, serial) in (1..).zip(serials) {
        sheet.write_number_with_format(row, 0, *serial, &format).unwrap();
    }
    sheet
}

#[test]
fn cells_keep_their_own_types() {
    let mut data = sheet("Data", "code,text,whole,part,flag,none,error\n00417,12");
    data.write(1, 2, 35.0).unwrap().write(1, 3, 0.1).unwrap().write(1, 4, true).unwrap();
    data.write_formula(1, 6, Formula::new("=1/0").set_result("#DIV/0!")).unwrap();
    let row =
        r##"{"code":"00417","text":"12","whole":35,"part":0.1,"flag":true,"none":null,"error":"#DIV/0!"}"##;
    assert_eq!(xlsx([data]).rows(), [row]);
}

#[test]
fn date_cells_become_iso_text_of_one_shape_per_column() {
    let first = |format, serials: &[f64]| xlsx([dates(format, serials)]).rows().remove(0);
    assert_eq!(first("dd/mm/yyyy", &[45323.0]), r#"{"at":"2024-02-01"}"#);
    assert_eq!(first("m/d/yy h:mm", &[45323.0, 45323.5]), r#"{"at":"2024-02-01T00:00:00"}"#);
    assert_eq!(first("h:mm", &[0.75]), r#"{"at":"18:00:00"}"#);
    assert_eq!(first("[h]:mm", &[1.5]), r#"{"at":"36:00:00"}"#);
    assert_eq!(xlsx([dates("m/d/yy h:mm", &[45322.604166666664])]).times(), ["2024-01-31T14:30:00Z"]);
}

#[test]
fn the_1904_date_system_is_honoured() {
    let mut plain = ZipArchive::new(Cursor::new(bytes([dates("yyyy-mm-dd", &[43860.0])]))).unwrap();
    let mut changed = ZipWriter::new(Cursor::new(Vec::new()));
    for index in 0..plain.len() {
        let (mut part, mut xml) = (plain.by_index(index).unwrap(), String::new());
        part.read_to_string(&mut xml).unwrap();
        changed.start_file(str::from_utf8(part.name_raw()).unwrap(), SimpleFileOptions::default()).unwrap();
        changed.write_all(xml.replace("<workbookPr ", "<workbookPr date1904=\"1\" ").as_bytes()).unwrap();
    }
    assert_eq!(file("mac.xlsx", changed.finish().unwrap().into_inner()).times(), ["2024-01-31T00:00:00Z"]);
}

#[test]
fn a_table_is_found_below_a_title_and_away_from_the_corner() {
    let sample = xlsx([sheet("Data", ",Report\n\n,id,name\n,a,b\n\n,ID,Name\n,c,,note")]);
    let rows = [r#"{"id":"a","name":"b","column_4":null}"#, r#"{"id":"c","name":null,"column_4":"note"}"#];
    assert_eq!(sample.rows(), rows);
    let rejected = sample.map(|_, row| Err::<(), _>(row.reject(None, "no"))).remove(1).unwrap_err();
    assert_eq!((rejected.line, rejected.input.as_str()), (7, "\tc\t\tnote"));
}

#[test]
fn the_sheet_is_chosen_by_its_columns_or_by_name_but_never_guessed() {
    let book =
        || xlsx([sheet("Notes", "Read me\nplease"), sheet("Jan", "id,a\nx,y"), sheet("Feb", "id,b\nz,w")]);
    assert_eq!(book().wanting(&["id", "b"]).open().unwrap().sheet(), Some("Feb"));
    assert_eq!(book().with(|o| o.sheet = Some("jan".into())).rows(), [r#"{"id":"x","a":"y"}"#]);
    assert_mentions(&book().wanting(&["id"]).error(), &["\"Jan\", \"Feb\"", "--sheet"]);
    assert_mentions(&book().with(|o| o.sheet = Some("Mar".into())).error(), &["\"Mar\"", "\"Notes\""]);
}

#[test]
fn a_file_that_is_no_workbook_says_so() {
    assert_mentions(&file("a.xlsx", "a,b\n1,2\n").error(), &["xlsx", "--input-format"]);
}

#[test]
fn shared_strings_over_the_limit_are_refused_before_unpacking() {
    let mut zip = bytes([sheet("Data", "a,b")]);
    // The directory comes last, and has a part's unpacked size 22 bytes before its name.
    let name = memchr::memmem::rfind(&zip, b"xl/sharedStrings.xml").unwrap();
    zip[name - 22..name - 18].copy_from_slice(&(1u32 << 30).to_le_bytes());
    assert_mentions(&file("large.xlsx", zip).error(), &["512 MiB", "CSV"]);
}
