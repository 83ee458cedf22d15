# shellcheck shell=sh
# shellcheck disable=SC2154 # init.sh sets the variables
# A part of init.sh: the folders that come from the host, and the user who works in them.

# share TAG MOUNT_POINT rw|ro
# Mounts a folder of the host.
share() {
    quick mkdir -p "$2" && quick mount -t virtiofs -o "$3" "$1" "$2"
}

# Mounts the host's files or a container image at $root, under an overlay in RAM that takes the guest's changes.
mount_root() {
    root=/host/root
    quick mkdir -p /host/files /run/changes/upper /run/changes/work "$root" || return
    if [ -n "$has_root_disk" ]; then
        quick mount -t squashfs -o ro /dev/vdb /host/files
    else
        quick mount -t virtiofs -o ro root /host/files
    fi || return
    quick mount -t overlay -o lowerdir=/host/files,upperdir=/run/changes/upper,workdir=/run/changes/work root "$root" ||
        return
    # An image may have a link or a file in the place of one of these.
    for path in /dev /proc /sys /run; do
        [ -d "$root$path" ] && [ ! -L "$root$path" ] || { quick rm -f "$root$path" && quick mkdir "$root$path"; } || return
        quick mount -o rbind "$path" "$root$path" || return
    done
    [ -e "$root/tmp" ] || quick mkdir -m 1777 "$root/tmp"
    quick mkdir -p "$root/tmp/.X11-unix" && quick mount -o bind /tmp/.X11-unix "$root/tmp/.X11-unix" || return
    [ ! -d /run/modules ] || link_modules "$root"
}

# Adds the files that an image leaves to whoever runs it.
complete_container() {
    [ -d "$root/etc" ] || quick mkdir "$root/etc" || return
    for file in hosts hostname machine-id; do
        [ -s "$root/etc/$file" ] || while read -r line; do echo "$line"; done <"/etc/$file" >"$root/etc/$file" || return
    done
    [ -e "$root/etc/passwd" ] || echo root:x:0:0::/root:/bin/sh >"$root/etc/passwd"
    [ -e "$root/etc/group" ] || echo root:x:0: >"$root/etc/group"
    [ -e "$root/root" ] || quick mkdir -m 700 "$root/root"
}

# Mounts the modules of the user's own kernel.
mount_modules() {
    share modules /run/modules ro && link_modules ''
}

# link_modules ROOT
# Puts those modules in the place of a tree's own.
link_modules() {
    place=$1/usr/lib/modules
    mkdir -p "$place" && mount -t tmpfs modules "$place" && ln -s /run/virtgpud/modules "$place/$(uname -r)"
}

# find_user PASSWD_FILE
# Sets $name, $uid, $gid and $home from the file, if $user is in it.
find_user() {
    while IFS=: read -r its_name _ its_uid its_gid _ its_home _; do
        [ "$user" = "$its_name" ] || [ "$user" = "$its_uid" ] || continue
        name=$its_name uid=$its_uid home=$its_home
        [ -n "$has_own_group" ] || gid=$its_gid
        return 0
    done <"$1"
    return 1
}

# find_group GROUP_FILE
# Sets $gid from the file, if $group_name is in it.
find_group() {
    while IFS=: read -r its_name _ its_gid _; do
        [ "$group_name" != "$its_name" ] || gid=$its_gid
    done <"$1"
}

# Gives $user an account, a group and a home folder, where they are missing.
add_user() {
    find_user "$root/etc/passwd"
    [ -z "$group_name" ] || find_group "$root/etc/group"
    if [ -n "$is_container" ] && [ -n "$home" ] && [ -d "$root$home" ]; then
        HOME=$home
    elif [ "$uid" != 0 ] && { [ -z "$host_root" ] || [ "$uid" != "$host_uid" ]; }; then
        HOME=/home/$name
        mkdir -p "$root$HOME" && chown "$uid:$gid" "$root$HOME" || return
    fi
    export USER="$name" LOGNAME="$name"
    # The session bus runs in the image, also where commands have another root.
    for etc in /etc ${root:+"$root/etc"}; do
        grep -q "^$name:[^:]*:$uid:" "$etc/passwd" || echo "$name:x:$uid:$gid::$HOME:/bin/bash" >>"$etc/passwd"
        grep -q "^[^:]*:[^:]*:$gid:" "$etc/group" || echo "$name:x:$gid:" >>"$etc/group"
    done
}

# mount_shared_folder TAG MOUNT_POINT rw|ro
mount_shared_folder() {
    place=$root$2
    share "$1" "$place" "$3" || return
    [ "$uid" != 0 ] || return 0
    owner=$(stat -c %u "$place") group=$(stat -c %g "$place")
    [ "$owner" != "$uid" ] || return 0
    # bindfs shows the owner's files as the user's, and gives the user's new files to the owner.
    mkdir "/run/$1" && mount --bind "$place" "/run/$1" && mount --make-private "/run/$1" && umount "$place" &&
        modprobe fuse && bindfs --map="$owner/$uid:@$group/@$gid" -o attr_timeout=0,entry_timeout=0 "/run/$1" "$place" 3>&-
}

# Lets everybody pass through the parents of a path. One of them may be private, such as /root.
open_way_to() {
    path=$1
    while path=${path%/*} && [ -n "$path" ]; do chmod o+x "$root$path"; done
}

# Makes the mount point of each shared folder, and opens the way to it.
open_ways() {
    while [ $# != 0 ]; do
        mkdir -p "$root$2" && open_way_to "$2" || return
        shift 3
    done
}

# Mounts every shared folder. It takes the three arguments of mount_shared_folder for each.
mount_shared_folders() {
    # This comes before the mounts, so that it changes no folder of the host's.
    [ -z "$user" ] || open_ways "$@" || return
    while [ $# != 0 ]; do
        mount_shared_folder "$1" "$2" "$3" || return
        shift 3
    done
    # A guest without the working folder has an empty one of its own.
    [ -d "$root$folder" ] || quick mkdir -m 1777 "$root$folder"
}
